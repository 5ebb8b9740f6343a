"""Size limits. Input that passes one is refused before it fills the memory."""

MAX_RECORD_CHARACTERS = 128 << 20  # one JSON value; a list of runs is read run by run
MAX_RUN_CHARACTERS = 256 << 20  # a run that is spread over many records
MAX_RUN_RECORDS = 500_000
MAX_MARKS = 8_000_000  # commas and opening brackets in a run: a bound on its values
MAX_DEPTH = 200
MAX_UNREADABLE = 1_000  # records in a row, after which the rest of the file is given up
MAX_GZIP_RATIO = 500  # applies once MAX_RECORD_CHARACTERS bytes have been unpacked

"""The errors that this package raises. Each message is written to be shown to a person as it is."""


class FsmAgentError(Exception):
    """The base of them all."""


class InputError(FsmAgentError, ValueError):
    """Something that the user supplied cannot be used. Nothing was changed."""


class ConfigError(InputError):
    """A setting is wrong, in a file or in an argument."""


class SpecError(InputError):
    """A spec cannot be read, or names something that does not exist."""


class TranscriptError(InputError):
    """A recorded transcript cannot be read."""


class JournalError(InputError):
    """A journal is damaged, too new or in use."""


class JournalWriteError(JournalError):
    """A journal cannot be written, as on a full disk. The run went no further."""


class DivergenceError(JournalError):
    """A journal disagrees with the machine. The message names the first step that differs."""


class StoreError(JournalError):
    """A store cannot be opened, reached or written, or a run has lost its hold on one."""


class BusyError(StoreError):
    """Another run holds the conversation. Nothing was changed."""


class MissingExtraError(ConfigError, ImportError):
    """A feature needs an extra that is not installed."""


class IllegalEventError(FsmAgentError):
    """The spec does not allow this event in this state."""

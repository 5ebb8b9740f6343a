from pathlib import Path

FILES = sorted(Path(__file__).parent.glob("*.txt"))

"""A stand-in for your generator: it makes colours.py from colours.txt."""

from pathlib import Path

names = Path("colours.txt").read_text().split()
Path("colours.py").write_text("".join(f'{name.upper()} = "{name}"\n' for name in names))

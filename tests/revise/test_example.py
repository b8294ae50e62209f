import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/three_writers.py"


def test_two_agents_and_a_person_all_keep_their_work():
    output = subprocess.check_output([sys.executable, EXAMPLE], text=True, timeout=120)
    merged, undone = output.split("Committed by: fixer, speller")
    for text, greeting in ((merged, '"hello "'), (undone, '"helo "')):
        assert "TIMEOUT = 30" in text and "sum(prices)" in text and greeting in text

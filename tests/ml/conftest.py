import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "live"))


@pytest.fixture
def lab(tmp_path):
    from harness import Lab
    lab = Lab(tmp_path)
    yield lab
    lab.close()

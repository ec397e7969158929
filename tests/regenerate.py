"""Rewrites all that is generated: the stubs, and the marked parts of the guides. Run `python -m tests.regenerate`."""

from tests.cudnn_compat.test_guides import GUIDES, regenerated
from tests.stubs import all_stubs

if __name__ == "__main__":
    for path, text in all_stubs().items():
        path.write_text(text)
    for guide in GUIDES:
        guide.write_text(regenerated(guide.read_text()))

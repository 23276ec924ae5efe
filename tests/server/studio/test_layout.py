"""Every view as it first opens, at each width and size of text."""

import pytest

pytestmark = pytest.mark.slow


def test_every_view_fits_and_breaks_no_word(tab):
    for view in ("speak", "voices", "book", "transcribe", "compose", "talk", "models"):
        tab.open(view)
        tab.look("new")

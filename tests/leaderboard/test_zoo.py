"""The zoo as it is shipped, and what the docs say of it."""

from collections import defaultdict

import bangforbuck
from bangforbuck.zoo import ZOO
from scripts.update_docs import ROOT, generated


def test_the_entries_for_one_data_set_share_one_ranking():
    board = bangforbuck.leaderboard(ZOO)
    rankings = defaultdict(list)
    for ranking in board.rankings:
        rankings[ranking.standard or ranking.dataset].append([row.name for row in ranking.rows])
    assert rankings
    assert {data: parts for data, parts in rankings.items() if len(parts) > 1} == {}


def test_the_generated_docs_are_current():
    for path, text in generated(ROOT):
        assert path.read_text(encoding="utf-8") == text, "run `python scripts/update_docs.py`"

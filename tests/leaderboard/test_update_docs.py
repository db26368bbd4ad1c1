import shutil
from xml.etree import ElementTree

import pytest

from bangforbuck.zoo import ZOO
from scripts.update_docs import main
from tests.leaderboard.results import write_run

README = "Before.\n<!-- leaderboard -->\nstale\n<!-- /leaderboard -->\nAfter.\n"


@pytest.fixture
def project(tmp_path):
    for name in ("blog_cifar", "blog_cifar_plain", "cuda_convnet", "alexnet"):
        (tmp_path / "zoo" / name).mkdir(parents=True)
        shutil.copy(ZOO / name / "model.toml", tmp_path / "zoo" / name)
    cifar = {"total": 10_000, "data": "cifar10-jpeg"}
    short = ["the schedule fitted into 10 steps, not 99"]
    write_run(tmp_path / "zoo/blog_cifar", 7790, 149_066, **cifar)  # exactly 2 points short
    write_run(tmp_path / "zoo/cuda_convnet", 8000, 1_116_490, departures=short, **cifar)
    (tmp_path / "zoo/notes.toml").write_text('[shortfalls]\ncuda_convnet = "Brief."')
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/zoo.md").write_text("<!-- zoo --><!-- /zoo -->")
    (tmp_path / "README.md").write_text(README)
    return tmp_path


def test_only_the_blocks_are_rewritten(project):
    main(project)
    readme = (project / "README.md").read_text("utf-8")
    assert readme.startswith("Before.\n<!-- leaderboard -->")
    assert readme.endswith("<!-- /leaderboard -->\nAfter.\n")
    assert "stale" not in readme
    assert "| cifar10-jpeg (lossy copy) | 1 | zoo/blog_cifar | 77.90% |" in readme
    lossy = "on cifar10-jpeg (lossy copy)"
    assert (project / "docs/zoo.md").read_text("utf-8").splitlines()[4:8] == [
        "| alexnet | 60,965,224 | 62.50% on ILSVRC-2010 | not measured |  |",
        f"| blog_cifar | 149,066 | 79.90% on cifar10 | 77.90% {lossy} |  |",
        "| blog_cifar_plain | 181,834 | 75.60% on cifar10 | not measured |  |",
        f"| cuda_convnet | 1,116,490 | 87.00% on cifar10 | 80.00% {lossy}, shortened | Brief. |",
    ]
    plot = ElementTree.parse(project / "docs/leaderboard.svg").getroot()
    assert {"blog_cifar", "record at 80%"} <= set(plot.itertext())
    assert project.name not in (project / "docs/leaderboard.svg").read_text("utf-8")
    main(project)
    assert (project / "README.md").read_text("utf-8") == readme


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("zoo/notes.toml", "", "short of the reported figure: cuda_convnet;"),
        ("docs/zoo.md", "", "must hold <!-- zoo -->"),
        ("zoo/blog_cifar/result.json", "{", "damaged"),
    ],
)
def test_nothing_is_written_unless_all_is_well(project, file, content, message):
    (project / file).write_text(content)
    with pytest.raises(SystemExit, match=message):
        main(project)
    assert (project / "README.md").read_text() == README

"""Batch inference on Ray Data."""

import re
from pathlib import Path

import pytest

from tests.harness.ray_cluster import ROOT

pytestmark = pytest.mark.slow

ERROR, NOTICE = "__inference_error__", "__inference_notice__"


@pytest.fixture
def job(cluster, model, tmp_path):
    script = Path(__file__).parent / "scripts/data_jobs.py"
    return lambda name: cluster.drive(script, name, model, tmp_path)


def test_each_row_gets_its_own_answer_or_error(job):
    with job("stored_rows") as driver:
        facts = driver.report()
        log = driver.finish()
    rows = facts["rows"]
    assert len(rows) == 14
    assert {name: rows[name]["generated_tokens"] for name in facts["expected"]} == facts["expected"]
    assert rows["choice"]["generated_text"] == "a"
    assert len(rows["scored"]["generated_texts"]) == 2
    assert [at[0]["token_id"] for at in rows["scored"]["logprobs"]] == rows["scored"][
        "generated_tokens"
    ]

    for column, words in (
        (NOTICE, {"unseen": "did not see 1 of", "large": "scaled"}),
        (
            ERROR,
            {
                "damaged": "image 1",
                "long": "DoesNotFitError",
                "empty": "a row needs 'messages'",
                "hot": "temperature is -1",
                "misspelt": "did you mean 'multi_modal_data'",
            },
        ),
    ):
        assert {name for name, row in rows.items() if row[column]} == set(words)
        for name, word in words.items():
            assert word in rows[name][column]
    assert "5 of a batch's 14 rows failed" in log


def test_the_users_functions_and_stored_results(job):
    with job("user_functions") as driver:
        facts, schemas = driver.report(), driver.report()["schemas"]
        assert "InvalidInputError" in driver.report()["error"]
        driver.finish()
    _, tokens, error = facts["rows"].pop("1")
    assert (tokens, error.partition(":")[0]) == ([], "UnidentifiedImageError in preprocess")
    assert facts["rows"] == {str(i): [2 * i, facts["expected"], ""] for i in (0, 2, 3)}
    assert len(schemas) == 3
    assert len(set(schemas)) == 1


def test_a_long_row_holds_up_no_later_batch(job):
    with job("overlapping_batches") as driver:
        order = driver.report()["order"]
    assert (sorted(order), order[-1]) == (list(range(12)), 0)


@pytest.mark.parametrize(("name", "kills"), [("killed_actors", 2), ("killed_rank", 1)])
def test_a_kill_loses_no_row(job, tmp_path, name, kills):
    with job(name) as driver:
        facts = driver.report()
    assert len(list(tmp_path.iterdir())) == kills
    assert facts["pids"] > kills
    assert facts["rows"] == [[i, tokens, ""] for i, tokens in enumerate(facts["expected"])]


def test_the_example(cluster, model):
    with cluster.drive(ROOT / "examples/ray_data.py", model) as driver:
        answered = re.findall(r"""^Row (\d+): ['"]""", driver.finish(), re.MULTILINE)
    assert sorted(map(int, answered)) == list(range(64))

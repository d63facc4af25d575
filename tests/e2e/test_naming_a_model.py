"""`larder ps`, and how `run`, `chat` and `launch` name one of a server's several models."""

import json
import re
import shlex
import tempfile

import pytest

from tests.e2e.several import loaded
from tests.e2e.support import larder, serve
from tests.fixtures.pooled import write_pooled

ASK = ("-p", "Hello", "-n", "6", "--temperature", "0")
ODD = "next & co?"


@pytest.fixture(scope="module")
def folder(oracle, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "qwen").symlink_to(oracle("qwen3_moe"))
    (folder / ODD).symlink_to(oracle("qwen3_next"))
    (folder / "bert").mkdir()
    write_pooled("bert_mean", folder / "bert")
    return folder


@pytest.fixture(autouse=True)
def runtime(monkeypatch):
    """So that `ps` finds no other test's instance, and `default` is free."""
    with tempfile.TemporaryDirectory() as name:
        monkeypatch.setenv("XDG_RUNTIME_DIR", name)
        yield


def serve_several(folder, *names, **options):
    return serve("--models=" + ",".join(str(folder / name) for name in names), **options)


def output(*arguments):
    result = larder(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(status, *arguments):
    result = larder(*arguments)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    return result.stderr


def test_a_name_chooses_the_model_and_no_name_lists_the_choices(folder):
    alone = {name: output("run", folder / name, *ASK) for name in ("qwen", ODD)}
    assert alone["qwen"] != alone[ODD]
    with serve_several(folder, "qwen", ODD, "bert") as server:
        here, url = ("--instance", server.instance), ("--url", server.url)
        choices = f":\n  qwen\n  {ODD}\n"
        assert refusal(2, "chat", *here).endswith(choices)
        assert refusal(2, "launch", "aider", *url).endswith("--model" + choices)
        for place in (here, url):
            assert "has no model 'org/absent'" in refusal(2, "run", "org/absent", *place, *ASK)
        assert "bert is an embedding model" in refusal(1, "chat", "bert", *here)
        assert loaded(server) == []

        recipe = shlex.split(output("launch", "claude", "--print", "--model", ODD, *here))
        variables = dict(word.strip().split("=", 1) for word in recipe if "=" in word)
        assert {value for name, value in variables.items() if name.endswith("_MODEL")} == {ODD}
        [entry] = [each for each in server.call("/v1/models")["data"] if each["loaded"]]
        assert variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == str(entry["max_model_len"])

        assert output("run", "QWEN", *url, *ASK) == alone["qwen"]
        assert output("chat", ODD, *here, *ASK) == alone[ODD]


def test_the_only_model_that_writes_needs_no_name_and_default_no_flag(folder):
    with serve_several(folder, "bert", "qwen", instance="default") as server:
        assert output("run", "qwen", *ASK) == output("run", *ASK) != ""
        assert loaded(server) == ["qwen"]
        assert "no such file" in refusal(1, "run", "qwen", "--context", "64", *ASK)
    assert "/v1/embeddings" in refusal(1, "chat", folder / "bert")


def test_a_path_wins_over_a_served_name_and_a_flag_over_the_file(folder, tmp_path, monkeypatch):
    (tmp_path / "qwen").symlink_to(folder / ODD)
    config = tmp_path / "larder.yaml"
    config.write_text(f"models: [{folder}/qwen, {folder}/bert]\n")
    with serve(f"--config={config}", instance="default") as server:
        served = output("run", "qwen", "--config", config, *ASK)
        assert loaded(server) == ["qwen"]
        monkeypatch.chdir(tmp_path)
        assert output("run", "qwen", *ASK) == output("run", folder / ODD, *ASK) != served
    with serve(folder / "bert", "--config", config) as server:
        assert len(server.call("/v1/models")["data"]) == 1


def test_ps_shows_the_loaded_models_of_every_instance(folder):
    with (
        serve_several(folder, "qwen", ODD, instance="several") as several,
        serve(folder / "qwen", "--alias=one", "--context=300", instance="single") as single,
        serve(folder / "qwen", "--api-key=secret", instance="locked"),
    ):
        assert "has no model 'Why?'" in refusal(2, "run", "--url", single.url, "Why?", *ASK)
        output("run", ODD, "--url", several.url, *ASK)
        result = larder("ps", "--json")
        assert "instance 'locked' is left out" in result.stderr
        models = json.loads(result.stdout)["models"]
        assert [(m["instance"], m["name"]) for m in models] == [("several", ODD), ("single", "one")]
        assert models[1]["memory_bytes"] == single.store()["memory_bytes"]
        assert 0 < models[0]["experts_cached"] <= 1
        head, row = output("ps", "--instance", "single").splitlines()
    cells = dict(zip(head.split(), re.split("  +", row), strict=True))
    assert [cells[name] for name in ("NAME", "CONTEXT", "REQUESTS")] == ["one", "300", "0"]
    assert row.index("single") == head.index("INSTANCE")

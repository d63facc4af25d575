"""Each shell, on a terminal, completes from the installed files."""

import os
import pty
import select
import subprocess

import pytest

from tests.e2e.support import PATIENCE_S
from tests.system.machine import require

# Each loads the completions, and makes the key ^X print the line between marks and leave.
SHELLS = {
    "bash": (
        ["bash", "--norc", "-i"],
        "source $PREFIX_/share/bash-completion/completions/larder;"
        """bind -x '"\\C-x": printf "<%s>" "{$READLINE_LINE}"; READLINE_LINE='""",
    ),
    "zsh": (
        ["zsh", "-f", "-i"],
        "fpath+=($PREFIX_/share/zsh/site-functions); autoload compinit; compinit -u -D;"
        """show() { printf "<%s>" "{$BUFFER}"; BUFFER= }; zle -N show; bindkey -e;"""
        "bindkey -rp '^X'; bindkey '^X' show",
    ),
    "fish": (
        ["fish", "--no-config", "-i"],
        "source $PREFIX_/share/fish/vendor_completions.d/larder.fish;"
        """bind \\cx 'printf "<%s>" "{"(commandline)"}"; commandline ""'""",
    ),
}
CASES = {
    "larder drop": "larder drop-cache",
    "larder help dro": "larder help drop-cache",
    "larder launch cla": "larder launch claude",
    "larder run --max": "larder run --max-tokens",
    "larder serve --isa avxv": "larder serve --isa avxvnni",
    "larder serve --expert-c": "larder serve --expert-cache",
    "larder serve --io thr": "larder serve --io threads",
    "larder serve --log-level=warn": "larder serve --log-level=warning",
    "larder serve --keep-cache mod": "larder serve --keep-cache model.gguf",
    "larder swap --binary mod": "larder swap --binary model.gguf",
    "larder serve --port mod": "larder serve --port mod",
    "larder rm or": "larder rm org/repo:Q8_0",
    "larder rm --yes org/repo:Q": "larder rm --yes org/repo:Q8_0",
    "larder status --expert": "larder status --expert",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_completions(shell, prefix, tmp_path):
    require(shell)
    command, setup = SHELLS[shell]
    (tmp_path / "model.gguf").touch()
    snapshot = tmp_path / ".cache/huggingface/hub/models--org--repo/snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "m-Q8_0.gguf").touch()
    environment = {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "PREFIX_": str(prefix),
        "TERM": "dumb",
    }
    terminal, side = pty.openpty()

    def type_in(keys):
        os.write(terminal, keys.encode())
        seen = b""
        while b"}>" not in seen.partition(b"<{")[2]:
            assert select.select([terminal], [], [], PATIENCE_S)[0], seen
            seen += os.read(terminal, 4096)
        return seen.partition(b"<{")[2].partition(b"}>")[0].decode().strip()

    with subprocess.Popen(
        ["setsid", "--ctty", *command],
        cwd=tmp_path,
        env=environment,
        stdin=side,
        stdout=side,
        stderr=side,
    ) as process:
        try:
            type_in(f"{setup}; printf '<%s>' '{{}}'\n")
            assert {typed: type_in(typed + "\t\x18") for typed in CASES} == CASES
        finally:
            process.kill()
            os.close(terminal)
            os.close(side)

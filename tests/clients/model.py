"""A tiny model for a real chat template, and what a trained one would write in that template."""

import functools
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import jinja2
from tokenizers import Tokenizer, trainers

from tests.e2e.support import ROOT, Json
from tests.fixtures import read_config
from tests.fixtures.folder import write_folder
from tests.fixtures.tokenizer import SPECIALS, tokenizer_json
from tests.fixtures.weights import draw_tensors

CONTEXT = 131072
CONTROL_TOKEN = re.compile(r"<\|\w+\|>|<｜[\w▁]+｜>")
END_OF_TURN = re.compile(r"<\|(im_end|call|return|end_of_msg)\|>|<｜end▁of▁sentence｜>")
QUESTION = {"role": "user", "content": "QUESTION"}
KEEP_REASONING = {"clear_thinking": False, "drop_thinking": False, "preserve_thinking": True}


@functools.cache
def english_tokenizer() -> str:
    """Trained on the docs, so that an agent's prompt has about as many tokens as in real use."""
    tokenizer = Tokenizer.from_str(tokenizer_json())
    trainer = trainers.BpeTrainer(
        vocab_size=8000,
        special_tokens=SPECIALS,
        show_progress=False,
        initial_alphabet=[token for token in tokenizer.get_vocab() if len(token) == 1],
    )
    tokenizer.train([str(path) for path in sorted(ROOT.glob("docs/*.md"))], trainer)
    return str(tokenizer.to_str())


def write_model(folder: Path, template: str) -> Tokenizer:
    """One narrow layer of random weights, with the template's markers as control tokens."""
    tokenizer = Tokenizer.from_str(english_tokenizer())
    tokenizer.add_special_tokens(sorted(set(CONTROL_TOKEN.findall(template))))
    tokenizer.add_tokens(["<think>", "</think>"])
    config = read_config("olmoe") | {
        "vocab_size": tokenizer.get_vocab_size(),
        "max_position_embeddings": CONTEXT,
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "num_key_value_heads": 1,
    }
    write_folder(folder, config, draw_tensors(config, 0))
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    return tokenizer


@dataclass
class Turn:
    reasoning: str
    text: str = ""
    tool: str = ""
    arguments: Json | None = None

    def message(self, with_reasoning: bool) -> Json:
        message: Json = {"role": "assistant", "content": self.text}
        if with_reasoning:
            message |= dict.fromkeys(["reasoning_content", "thinking"], self.reasoning)
        if self.tool:
            function = {"name": self.tool, "arguments": self.arguments}
            message["tool_calls"] = [
                {"id": f"functions.{self.tool}:0", "type": "function", "function": function}
            ]
        return message


class Format:
    """A template as jinja2 renders it, so that the script owes nothing to Larder's own reading."""

    def __init__(self, source: str) -> None:
        environment = jinja2.Environment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **how: json.dumps(
            value, **{"ensure_ascii": False} | how
        )
        environment.filters["from_json"] = json.loads
        environment.globals["strftime_now"] = lambda _: "today"
        self.template = environment.from_string(source)

    def after_question(self, messages: list[Json], thinks: bool) -> str:
        text = self.template.render(
            messages=[QUESTION, *messages],
            add_generation_prompt=not messages or messages[-1]["role"] == "user",
            enable_thinking=thinks,
            thinking=thinks,
            **KEEP_REASONING,
        )
        return text.partition(QUESTION["content"])[2]

    def can_keep_reasoning(self) -> bool:
        """Of a turn that the user has answered."""
        turn = Turn("REASONING", "Yes.")
        later = {"role": "user", "content": "Good."}
        return turn.reasoning in self.after_question([turn.message(True), later], True)

    def write(self, turn: Turn, prompt: str) -> str:
        """Up to the end token. It reasons unless the prompt's ending has turned that off."""

        def shared_ending(thinks: bool) -> int:
            return len(os.path.commonprefix([prompt[::-1], self.after_question([], thinks)[::-1]]))

        thinks = max(True, False, key=shared_ending)
        opening = self.after_question([], thinks)
        whole = self.after_question([turn.message(thinks)], thinks)
        assert whole.startswith(opening), f"{whole!r} does not go on from {opening!r}"
        return END_OF_TURN.split(whole.removeprefix(opening))[0]

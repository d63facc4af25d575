"""Checks SmolVLM's real weights: it names a drawn picture's colour and reads its word, through the
OpenAI and Anthropic SDKs, with transformers' greedy tokens.

    python -m tests.compare.smolvlm [MODEL]

MODEL is a folder or a hub name. Larder runs with its default settings. Needs torch, torchvision,
transformers and both SDKs. LARDER_BUILD names another build folder.
"""

import argparse
import base64
import io
import sys

from PIL import Image, ImageDraw, ImageFont

from tests.e2e.sdks import connect, connect_anthropic
from tests.e2e.support import serve

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
COLOUR, WORD = "What colour is the background?", "What word is written?"
# So small a model may answer only the first half of a double question.
CASES = [("red", "PANTRY", (641, 293), "PNG", WORD), ("blue", "HONEY", (733, 187), "JPEG", COLOUR)]
MOST_TOKENS = 32


def draw(colour: str, word: str, size: tuple[int, int], file_format: str) -> bytes:
    image = Image.new("RGB", size, colour)
    middle, font = (size[0] / 2, size[1] / 2), ImageFont.load_default(110)
    ImageDraw.Draw(image).text(middle, word, fill="white", font=font, anchor="mm")
    file = io.BytesIO()
    image.save(file, file_format)
    return file.getvalue()


def transformers_answer(model: str, file: bytes, question: str) -> tuple[int, list[int]]:
    """The prompt's length, and the greedy tokens in float32."""
    import transformers

    processor = transformers.AutoProcessor.from_pretrained(model)
    network = transformers.AutoModelForImageTextToText.from_pretrained(model, dtype="float32")
    image = {"type": "image", "image": Image.open(io.BytesIO(file))}
    messages = [{"role": "user", "content": [image, {"type": "text", "text": question}]}]
    inputs = processor.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
    )
    length = inputs["input_ids"].shape[1]
    tokens = network.generate(**inputs, do_sample=False, max_new_tokens=MOST_TOKENS)
    return length, tokens[0, length:].tolist()


def check(
    model: str, colour: str, word: str, size: tuple[int, int], file_format: str, question: str
) -> bool:
    file = draw(colour, word, size, file_format)
    length, tokens = transformers_answer(model, file, question)
    data, media_type = base64.b64encode(file).decode(), f"image/{file_format.lower()}"
    with serve(model) as server:
        url = f"data:{media_type};base64,{data}"
        chat = connect(server).chat.completions.create(
            model=model,
            messages=[
                {
                    "role": "user",
                    "content": [
                        {"type": "image_url", "image_url": {"url": url}},
                        {"type": "text", "text": question},
                    ],
                }
            ],
            temperature=0,
            max_tokens=MOST_TOKENS,
            extra_body={"return_token_ids": True},
        )
        message = connect_anthropic(server).messages.create(
            model=model,
            messages=[
                {
                    "role": "user",
                    "content": [
                        {
                            "type": "image",
                            "source": {
                                "type": "base64",
                                "media_type": "image/png" if file_format == "PNG" else "image/jpeg",
                                "data": data,
                            },
                        },
                        {"type": "text", "text": question},
                    ],
                }
            ],
            max_tokens=MOST_TOKENS,
            extra_body={"temperature": 0, "cache_salt": "computed anew"},
        )
    reply, blocks = chat.to_dict(), message.content
    text = chat.choices[0].message.content or ""
    findings = {
        "the right answer": (word.lower() if question == WORD else colour) in text.lower(),
        "the prompt's length": chat.usage is not None and chat.usage.prompt_tokens == length,
        "transformers' tokens": (chat.choices[0].model_extra or {})["token_ids"] == tokens,
        "the same in Messages": [each.text for each in blocks if each.type == "text"] == [text]
        and (message.usage.input_tokens, message.usage.output_tokens) == (length, len(tokens)),
    }
    print(f"{colour} {file_format}, {length} prompt tokens: {text!r}; {reply['timings']}")
    for name, holds in findings.items():
        print(f"  {name}: {'yes' if holds else 'NO'}")
    return all(findings.values())


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", nargs="?", default=SMOLVLM)
    model = parser.parse_args().model
    results = [check(model, *case) for case in CASES]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

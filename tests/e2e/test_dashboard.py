"""The dashboard, in headless Chromium."""

import json
import os
import queue
import re
import shutil
import signal
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.continuity import held, swap
from tests.e2e.scripted import FAILED, STOP, scripted
from tests.e2e.support import PATIENCE_S, serve, wait_until
from tests.e2e.test_monitoring import ENDLESS, SLOW, TEXT
from tests.fixtures.media import TALL, chat_part, picture, sound
from tests.fixtures.pooled import write_pooled
from tests.fixtures.tool_templates import TEMPLATES

expect.set_options(timeout=1000 * PATIENCE_S)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if not program:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """Its tabs may raise no error, break no rule of the page's policy, and call no other host."""
    faults = []

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "blob:http://127.0.0.1:")):
            faults.append(request.url)

    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        context.on("request", check_request)
        yield context.new_page()
        assert faults == []


@pytest.fixture(scope="module")
def script(tool_model):
    with scripted(tool_model, TEMPLATES["hermes"], "--alias", "<i>m</i>") as running:
        yield running


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def await_answer(page, ending):
    expect(page.locator(".assistant:not(.live) .body > .prose").last).to_contain_text(ending)


def converse(page, script, question, answer):
    script.say(answer)
    send(page, question)
    await_answer(page, answer.split()[-1])


@contextmanager
def streaming(script):
    """Gives a function that adds to the next answer, which ends with the block."""
    tokens = queue.Queue()
    script.answers.put((iter(tokens.get, None), STOP))
    try:
        yield lambda text: [tokens.put(token) for token in script.ids(text)]
    finally:
        tokens.put(None)


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).last.press("Enter")


def export(page, choice):
    press(page, "Export")
    with page.expect_download() as download:
        press(page, choice)
    return download.value.path().read_text(encoding="utf-8")


def import_file(page, text):
    file = {"name": "<b>.json", "mimeType": "application/json", "buffer": text.encode()}
    page.locator("#import-picker").set_input_files(file)


def archive(*texts, title="Imported", **question):
    """Of one chat, in which the user and the model take turns."""
    messages = [
        {"parent": i - 1, "role": ("user", "assistant")[i % 2], "content": text}
        for i, text in enumerate(texts)
    ]
    messages[0] |= question
    chat = {"title": title, "leaf": len(texts) - 1, "messages": messages}
    return json.dumps({"format": "larder-chats", "version": 1, "chats": [chat]})


def texts(page):
    return page.locator("#messages .body > .prose")


def drop(page, name, data, media_type="image/png"):
    files = page.evaluate_handle(
        """([name, bytes, type]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], name, { type }));
            return transfer;
        }""",
        [name, list(data), media_type],
    )
    page.dispatch_event("#experts", "drop", {"dataTransfer": files})


def contents_sent(page, text):
    with page.expect_request("**/v1/chat/completions") as request:
        send(page, text)
    return [message["content"] for message in request.value.post_data_json["messages"]]


def test_a_chat_changes_the_map_and_can_be_stopped(page, tiny_model):
    with serve(
        tiny_model, "--expert-cache", "50%", "--api-key", "sesame", "--context", "64"
    ) as server:
        page.goto(server.url)
        page.get_by_label("API key").fill("sesame")
        page.keyboard.press("Enter")
        expect(page.locator("#resident")).to_contain_text("of 17 in RAM")
        drawing = "document.querySelector('#map').toDataURL()"
        before = page.evaluate(drawing)
        send(page, "Hello")
        expect(page.locator(".assistant .note")).to_contain_text("a second")
        expect(texts(page).last).not_to_be_empty()
        wait_until(lambda: page.evaluate(drawing) != before, "the map to change")
        page.locator("#map").press("ArrowRight")
        expect(page.locator("#cell")).to_contain_text("Layer 0, expert 0")

        page.get_by_role("button", name="Attach").click()
        expect(page.locator("#refusals")).to_have_text("This model takes no images or sounds.")
        drop(page, "a.png", picture((8, 8)))
        expect(page.locator("#refusals")).to_contain_text("a.png is not attached: this model takes")

        compute = server.call("/status", **{"x-api-key": "sesame"})["services"]["compute"]["pid"]
        page.get_by_text("New chat").click()
        with held(compute):
            send(page, "Again")
            page.get_by_role("button", name="Stop").click()
            expect(page.locator(".assistant .note")).to_contain_text("Stopped.")
        os.kill(compute, signal.SIGKILL)
        expect(page.locator("#compute span")).to_have_text("1 restart")


def test_a_prefill_shows_its_progress_and_a_swap_is_no_restart(page, tiny_model):
    with serve(tiny_model, *SLOW) as server, server.open(TEXT, ENDLESS):
        assert swap(server).returncode == 0
        page.goto(server.url)
        expect(page.locator("#requests .prefill")).to_have_text(
            re.compile(r"[\d,]+ of 130,000 tokens · [\d.]+ tok/s · about .* left")
        )
        assert float(page.locator("#prefill p").inner_text()) > 0
        expect(page.locator("#speed p")).to_have_text("–")  # noqa: RUF001
        expect(page.locator("#room")).to_contain_text("130,000 in use")
        expect(page.locator("#compute span")).to_have_text("0 restarts, 1 swap")


MARKDOWN = r"""<think>So $a^2$ it is.</think>## Jars
| fruit | jars |
|---|--:|
| **plum** | 3 |

1. first
   - inner

> A [shelf](https://example.com/a?b=1&c=2).

```python
def f(x):
    return "$x$ <b> &amp;"
```
So $a_1 * b_2 * c$, \(\sqrt{2}\), $ x = 1 $ and the $n$th. Then:
$$
y
=
- \frac{1}{2}
$$
\[ z^2 \]

It is $5, or $10 for two. From $5-$10, or 5$ and 6$. Use `$a$` or $HOME/$USER. $\nonsense$ End."""


def test_markdown_code_and_formulas(page, script):
    page.goto(script.server.url)
    converse(page, script, "**Jars**?", MARKDOWN)
    answer = texts(page).last
    expect(texts(page).first).to_have_text("**Jars**?")
    for selector, text in {
        "h2": "Jars",
        "td strong": "plum",
        "td[align=right]": "3",
        "ol ul li": "inner",
        "blockquote a[href='https://example.com/a?b=1&c=2'][rel~=noreferrer]": "shelf",
        ".hljs-keyword": ["def", "return"],
        "annotation": ["a_1 * b_2 * c", r"\sqrt{2}", "x = 1", "n", r"y = - \frac{1}{2}", "z^2"],
    }.items():
        expect(answer.locator(selector)).to_have_text(text)
    expect(answer.locator(".katex-display")).to_have_count(2)
    expect(answer.locator("p").last).to_have_text(MARKDOWN.splitlines()[-1].replace("`", ""))
    assert page.evaluate("document.fonts.load('1em KaTeX_Size2').then(fonts => fonts.length)") == 1
    above, below = (answer.locator(".mfrac").get_by_text(n).bounding_box() for n in "12")
    assert above["y"] + above["height"] / 2 < below["y"]

    press(page, "Copy code")
    expect(page.locator(".copied")).to_be_visible()
    code = 'def f(x):\n    return "$x$ <b> &amp;"'
    assert page.evaluate("navigator.clipboard.readText()") == code
    expect(page.locator(".assistant details .prose")).to_be_hidden()
    page.locator(".assistant summary").press("Enter")
    expect(page.locator("details annotation")).to_have_text("a^2")


def test_what_a_model_says_is_never_markup(page, script):
    markup = '<script>document.title = "run"</script><img src=x onerror=alert(1)>'
    tricks = (
        "[a](javascript:alert(1)) [b](data:text/html,x) [c](/v1/models) <javascript:alert(1)> "
        r"![d](http://127.0.0.1:1/secret) $\href{javascript:x}{e}\includegraphics{/f}$ "
        '[g](http://127.0.0.1:1/"onclick="x)'
    )
    page.set_viewport_size({"width": 360, "height": 700})
    policy = page.goto(script.server.url).headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    answer = f"{markup}\n\n`{markup}`\n```{markup}\n{markup}\n```\n{tricks}\n\n{'w' * 300} End."
    converse(page, script, markup, f"<think>{markup}</think>{answer}")
    page.locator(".assistant summary").click()
    expect(page.locator("#model")).to_have_text("<i>m</i>")
    for selector in (".user .body > .prose", ".reasoning p", "pre", "p code", "#chats .open"):
        expect(page.locator(selector)).to_have_text(markup)
    expect(texts(page).last.locator("p").first).to_have_text(markup)
    expect(page.locator("#messages a")).to_have_text(["[image: d]", "g"])
    assert page.locator("#panes script, #messages img, #panes [onclick]").count() == 0
    assert page.title() == f"{markup} · Larder"
    assert page.evaluate("[document.body.scrollWidth, scroller.scrollWidth]") == [360, 360]
    press(page, "Experts")
    expect(page.locator("#map")).to_be_in_viewport()
    page.keyboard.press("Escape")
    press(page, "Chats")
    press(page, "New chat")
    expect(page.get_by_label("Message", exact=True)).to_be_focused()


def test_text_that_cannot_be_typeset_is_shown_as_it_is(page, script):
    endless = ("*a " * 300 + "\n") * 110  # a minute of marked's time
    doubling = r"$\def\a{x}" + r"\edef\a{\a\a}" * 60 + r"\a$"
    hostile = [endless, doubling, ">" * 20_000 + " deep", "- a\n" * 30_000, "word " * 200_000]
    page.goto(script.server.url)
    turns = [text for answer in ["**Fine**", *hostile] for text in ("Go", answer)]
    import_file(page, archive(*["Old"] * 2000, *turns))
    expect(page.locator("article")).to_have_count(60)
    expect(page.locator("#messages strong")).to_have_text("Fine")  # which waits for the others
    for i, text in enumerate(reversed(hostile)):
        shown = page.locator(".assistant .body > .prose").nth(-1 - i)
        expect(shown).to_contain_text(text[-20:])
    press(page, "Show earlier messages")
    expect(page.locator("article")).to_have_count(120)


def test_streaming_leaves_the_scroll_and_the_selection_alone(page, script):
    lines = "".join(f"Line {n}.\n\n" for n in range(40))
    page.goto(script.server.url)
    with streaming(script) as add:
        send(page, "Go")
        add(f"{lines}Chosen words")
        expect(page.get_by_text("Chosen")).to_be_in_viewport()
        page.get_by_text("Chosen").dblclick(position={"x": 9, "y": 9})
        top = page.evaluate("scroller.scrollTop")
        add(f" and *more*.\n\n{lines}Second stop")
        expect(page.get_by_text("Second")).to_be_attached()
        assert page.evaluate("[`${getSelection()}`, scroller.scrollTop]") == ["Chosen", top]
        press(page, "Scroll to the end")
        expect(page.get_by_text("Second")).to_be_in_viewport()
        page.evaluate("scroller.scrollTop = 100")
        add(f"\n\n{lines}Third stop")
        expect(page.get_by_text("Third")).to_be_attached()
        assert page.evaluate("scroller.scrollTop") == 100
        press(page, "New chat")
        add("ping here")
    press(page, "Go")
    await_answer(page, "Third stopping here")


def test_a_chat_is_edited_regenerated_kept_exported_and_imported(page, script):
    page.goto(script.server.url)
    press(page, "Settings")
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("Temperature").fill("0")
    page.keyboard.press("Enter")
    with page.expect_request("**/v1/chat/completions") as request:
        converse(page, script, "Fruit?", "Plums.")
    assert request.value.post_data_json == {
        "model": "<i>m</i>",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Fruit?"},
        ],
        "temperature": 0,
        "stream": True,
        "return_progress": True,
    }
    script.say("Pears.")
    press(page, "Regenerate")
    await_answer(page, "Pears.")
    assert "Plums." not in script.last_prompt()
    press(page, "Edit")
    page.keyboard.press("Escape")
    press(page.locator(".user"), "Edit")
    page.get_by_label("Edited message").fill("Nuts?")
    script.say("", FAILED)
    page.keyboard.press("Control+Enter")
    expect(page.locator(".failed")).to_contain_text("the disk is on fire")
    assert "Fruit?" not in script.last_prompt()
    press(page.locator(".user"), "Previous version")
    expect(texts(page)).to_have_text(["Fruit?", "Pears."])
    press(page, "Rename Fruit?")
    page.keyboard.type("Pantry\n")
    expect(page).to_have_title("Pantry · Larder")
    page.reload()
    expect(texts(page)).to_have_text(["Fruit?", "Pears."])

    sections = "## System prompt\n\nBe brief.\n\n## You\n\nFruit?\n\n## <i>m</i>\n\nPears.\n"
    assert export(page, "This chat as Markdown") == f"# Pantry\n\n{sections}"
    exported = export(page, "All chats as JSON")
    press(page, "Delete Pantry")
    press(page, "Delete")
    expect(page.locator("#chats li, article")).to_have_count(0)
    remote = {"name": "a", "part": {"image_url": {"url": "http://127.0.0.1:1/a.png"}}}
    for text, cause in [
        (exported[:-9], "it is not JSON"),
        ("[]", "it is not an export of this page"),
        (archive("a", parent=0), "chats[0].messages[0].parent is not an earlier message"),
        (archive("a", attachments=[remote]), "attachments[0] holds no image or sound"),
    ]:
        import_file(page, text)
        expect(page.locator("#notice")).to_contain_text(cause)
    import_file(page, "\ufeff" + exported.replace("\n", "\r\n"))
    press(page.locator(".assistant"), "Previous version")
    expect(texts(page)).to_have_text(["Fruit?", "Plums."])


def test_two_tabs_follow_and_never_overwrite_each_other(page, script):
    page.goto(script.server.url)
    converse(page, script, "One", "First.")
    expect(page).to_have_url(re.compile("#"))
    other = page.context.new_page()
    other.goto(page.url)
    converse(page, script, "Two", "Second.")
    await_answer(other, "Second.")
    press(other, "Edit")
    other.get_by_label("Edited message").fill("Mine.")
    converse(page, script, "Three", "Third.")
    press(other, "Save")
    expect(other.locator("#notice")).to_contain_text("kept as a copy")
    expect(page.locator("#chats .open")).to_have_text(["Copy of One", "One"])
    for tab, last in ((page, "Third."), (other, "Mine.")):
        tab.reload()
        await_answer(tab, last)


def test_a_full_store_says_so_and_the_chat_stays(page, script):
    tools, origin = page.context.new_cdp_session(page), {"origin": script.server.url}
    page.goto(f"{script.server.url}/health")
    tools.send("Storage.overrideQuotaForOrigin", origin | {"quotaSize": 100_000})
    page.goto(script.server.url)
    noise = os.urandom(150_000).hex()  # which does not compress
    page.route("**/v1/chat/completions", lambda route: route.abort())
    send(page, noise)
    expect(page.locator(".failed")).to_contain_text("The server cannot be reached.")
    expect(page.locator("#notice")).to_contain_text("not saved: the browser's storage is full")
    press(page, "New chat")
    expect(page.locator("#chats .unsaved")).to_be_visible()
    assert noise in export(page, "All chats as JSON")
    tools.send("Storage.overrideQuotaForOrigin", origin)
    page.locator("#chats .open").click()
    press(page, "Regenerate")
    expect(page.locator("#notice")).to_be_empty()
    expect(page.locator("#chats .unsaved")).to_be_hidden()


def test_images_are_picked_dropped_and_pasted_and_a_refused_one_is_left_behind(page, tower):
    first, second, markup = picture(TALL), picture((40, 30)), "<i>a.png"
    waiting, refusals = page.locator("#tray img"), page.locator("#refusals")
    with serve(tower("qwen3_5_moe"), "-n", "4", "--temperature", "0") as server:
        page.goto(server.url)
        expect(page.locator("#model")).not_to_be_empty()
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Attach").press("Enter")
        chooser.value.set_files({"name": markup, "mimeType": "image/png", "buffer": first})
        drop(page, "b.png", second)
        page.evaluate(
            """(bytes) => navigator.clipboard.write([new ClipboardItem(
                { "image/png": new Blob([new Uint8Array(bytes)], { type: "image/png" }) })])""",
            list(second),
        )
        page.keyboard.press("Control+V")
        expect(waiting).to_have_count(3)
        page.get_by_role("button", name="Remove image.png").press("Enter")
        for name, data, media_type, cause in [
            ("a.heic", first, "image/heic", "not a JPEG, PNG, WebP or GIF"),
            ("a.png", b"", "image/png", "empty"),
            (markup, b"text", "image/png", f"{markup} is not attached: it is damaged"),
            ("a.WAV", sound(100), "audio/wav", "this model takes no sounds"),
        ]:
            drop(page, name, data, media_type)
            expect(refusals).to_contain_text(cause)

        asked = [chat_part(item) for item in (first, second, "Why?")]
        assert contents_sent(page, "Why?") == [asked]
        expect(page.locator(".note").last).to_contain_text("a second")
        expect(waiting).to_have_count(0)
        page.reload()
        expect(page.locator(".user").last.get_by_alt_text(markup)).to_have_js_property(
            "naturalWidth", TALL[0]
        )

        drop(page, "thin.png", picture((500, 2)))  # which a browser shows, and Qwen cannot take
        send(page, "")
        expect(page.locator(".failed")).to_contain_text(
            re.compile("^thin.png .*\nThe chat goes on")
        )
        question, _, last = contents_sent(page, "And?")
        assert (question, last) == (asked, "And?")
        expect(page.locator(".note").last).to_contain_text("a second")


def test_the_picker_loads_a_model_and_the_map_follows_it(page, oracle, tiny_model, tmp_path):
    sparse, dense = tiny_model.name, oracle("qwen3").name
    models = f"{write_pooled('bert_mean', tmp_path)},{tiny_model},{oracle('qwen3')}"
    picker, options = page.get_by_label("Model", exact=True), page.locator("#model option")
    with serve(f"--models={models}", "-n", "4", "--memory", "2G") as server:
        page.goto(server.url)
        expect(options).to_have_text([sparse, dense])
        expect(page.locator("#no-map")).to_contain_text("not loaded")
        expect(page.locator("#trouble")).to_be_empty()
        send(page, "Hello")
        expect(options).to_have_text([f"{sparse} · loaded", dense])
        expect(page.locator("#resident")).to_contain_text("of 17 in RAM")
        expect(page.locator(".assistant .note")).to_contain_text("a second")
        picker.press("ArrowDown")
        expect(page.locator("#no-map")).to_contain_text("not loaded")
        with held(server.process.pid):  # the steward, which would load it
            press(page, "Regenerate")
            expect(page.locator(".assistant .note")).to_have_text("Loading the model…")
        expect(page.locator(".assistant .note")).to_contain_text(f"{dense} · ")
        expect(page.locator("#resident")).to_contain_text("of 3 in RAM")
        picker.press("ArrowUp")
        expect(page.locator("#resident")).to_contain_text("of 17 in RAM")
        press(page, "Settings")
        expect(page.get_by_label("Temperature")).to_have_attribute("placeholder", "default: 1")


def test_each_gpu_has_a_line(page, tiny_model, larder_on_shim):
    flags = ("--gpu-memory", "16M", "--prefill-chunk", "16")
    with serve(tiny_model, *flags, program=larder_on_shim, env={"SHIM_GPUS": "0 1"}) as server:
        server.score(list(range(5, 45)), 2)  # which reads every expert
        page.goto(server.url)
        expect(page.locator("#gpus .on")).to_contain_text("17 experts")
        expect(page.locator("#gpus .off")).to_contain_text("GPU cuda:1 · off: cannot")
        page.locator("#map").press("ArrowRight")
        expect(page.locator("#cell")).to_contain_text("in VRAM")

"""HTTPS, with curl, Python's ssl, the OpenAI SDK and Larder's own verbs."""

import http.client
import json
import os
import random
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import openai
import pytest

from tests.e2e.support import GREEDY, PATIENCE_S, larder, private_instance, serve, wait_until

KEY = "open-sesame"
ASK = ("-p", "Hello", "-n", "4", "--temperature", "0")
MOST_HANDSHAKES = 256
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"
# It sends more than a TLS record, and prints the reply.
AGENT = f"""#!{sys.executable} -I
import json, os, urllib.request as web
body = json.dumps({{"prompt": "Hi", "max_tokens": 3, "stream": True}}) + " " * 1_000_000
headers = {{"x-api-key": os.environ["ANTHROPIC_AUTH_TOKEN"], "Content-Type": "application/json"}}
url = os.environ["ANTHROPIC_BASE_URL"]
request = web.Request(url + "/v1/completions", body.encode(), headers)
print(url, web.build_opener(web.ProxyHandler({{}})).open(request).read().decode())
"""


def openssl(*arguments):
    subprocess.run(["openssl", *arguments], check=True, capture_output=True)


def issue(folder, name, names=None, by=None):
    """Writes NAME.pem and NAME.key. Without `names`, it is an authority."""
    new_key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    files = ["-keyout", folder / f"{name}.key", "-out", folder / f"{name}.pem"]
    issuer = ["-CA", folder / f"{by}.pem", "-CAkey", folder / f"{by}.key"] if by else []
    use = f"subjectAltName={names}" if names else "keyUsage=keyCertSign"
    openssl("req", "-x509", *new_key, *files, *issuer, "-subj", f"/CN={name}", "-addext", use)


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """chain.pem and server.key are as a Windows editor saves them."""
    folder = tmp_path_factory.mktemp("pems")
    issue(folder, "root")
    issue(folder, "middle", by="root")
    issue(folder, "server", "IP:127.0.0.1", by="middle")
    issue(folder, "other", "DNS:pantry.example")

    def edited(name):
        return b"\xef\xbb\xbf" + (folder / name).read_bytes().replace(b"\n", b"\r\n")

    openssl(
        "pkey",
        "-in",
        folder / "server.key",
        "-aes128",
        "-passout=pass:x",
        "-out",
        folder / "locked.key",
    )
    openssl("x509", "-in", folder / "server.pem", "-outform", "der", "-out", folder / "server.der")
    (folder / "chain.pem").write_bytes(edited("server.pem") + edited("middle.pem"))
    (folder / "cut.pem").write_bytes((folder / "chain.pem").read_bytes()[:-100])
    (folder / "server.key").write_bytes(edited("server.key"))
    return folder


@pytest.fixture(scope="module")
def server(tiny_model, pems):
    flags = ["--tls-cert", pems / "chain.pem", "--tls-key", pems / "server.key", "--api-key", KEY]
    with serve(tiny_model, *flags, "--context", "8192", "--rope-scaling", "yarn:32") as server:
        yield server


def connect(server, authority, version=None):
    context = ssl.create_default_context(cafile=authority)
    context.check_hostname = authority.name == "root.pem"
    if version:
        context.maximum_version = version
    raw = socket.create_connection(("127.0.0.1", server.port), PATIENCE_S)
    return context.wrap_socket(raw, server_hostname="127.0.0.1", suppress_ragged_eofs=False)


@contextmanager
def request(link, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1")
    connection.sock = link
    headers = {"x-api-key": KEY, "Content-Type": "application/json"}
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    with connection.getresponse() as reply:
        yield reply


def call(server, authority, path, body=None):
    with connect(server, authority) as link, request(link, path, body) as reply:
        assert reply.status == 200
        return json.load(reply)


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def held_up_reply(link):
    """The gateway is still writing it, since it is more than the sockets hold."""
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    text = "".join(random.Random(2).choices("abcdefgh ", k=400_000))
    with request(link, "/tokenize", {"content": text, "with_pieces": True}) as reply:
        yield
        body = reply.read()
    assert len(body) > 5 << 20
    assert "".join(token["piece"] for token in json.loads(body)["tokens"]) == text


def test_curl_and_the_sdk_verify_the_chain(server, pems):
    url = f"https://127.0.0.1:{server.port}"
    curl = ["curl", "--silent", "--fail", "--noproxy", "*", f"{url}/health"]
    assert subprocess.run([*curl, "--cacert", pems / "root.pem"]).returncode == 0
    assert subprocess.run(curl).returncode == 60  # an unknown authority
    context = ssl.create_default_context(cafile=pems / "root.pem")
    web = openai.DefaultHttpxClient(verify=context, trust_env=False)
    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, http_client=web) as client:
        messages = [{"role": "user", "content": "Hello"}]
        ask = {"model": "m", "messages": messages, "max_tokens": 20, "temperature": 0}
        whole = client.chat.completions.create(**ask).choices[0].message.content
        chunks = client.chat.completions.create(**ask, stream=True)
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole != ""


def test_versions_before_1_2_are_refused(server, pems):
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        with connect(server, pems / "root.pem", version) as link:
            assert link.version() == version.name.replace("_", ".")
    old = ["-tls1_1", "-cipher", "ALL:@SECLEVEL=0", "-connect", f"127.0.0.1:{server.port}"]
    result = subprocess.run(["openssl", "s_client", *old], input=b"", capture_output=True)
    assert b"alert protocol version" in result.stderr


def test_plain_http_is_told_to_use_https(server):
    with server.open("/v1/models", **{"x-api-key": KEY}) as reply:
        assert reply.status == 400
        assert "write https://" in json.load(reply)["error"]["message"]
    assert "write https://" in larder("status", "--url", server.url).stderr


def test_stalled_and_broken_handshakes_keep_nobody_waiting(server, pems):
    with ExitStack() as stack:

        def send(data):
            raw = socket.create_connection(("127.0.0.1", server.port), PATIENCE_S)
            stack.enter_context(raw).sendall(data)
            return raw

        oldest = send(b"\x16\x03")
        assert call(server, pems / "root.pem", "/status")["ready"]
        for _ in range(MOST_HANDSHAKES):
            newest = send(b"\x16\x03")
        assert oldest.recv(1) == b""
        newest.setblocking(False)
        with pytest.raises(BlockingIOError):
            newest.recv(1)
        broken = send(b"\x16\x03\x01\x00\x40" + random.Random(1).randbytes(64))
        with suppress(ConnectionResetError):
            assert broken.recv(1) in (b"\x15", b"")  # an alert
        assert call(server, pems / "root.pem", "/status")["ready"]


def test_a_large_reply_waits_for_its_reader_and_pipelined_requests_are_answered(server, pems):
    with connect(server, pems / "root.pem") as link:
        with held_up_reply(link):
            assert call(server, pems / "root.pem", "/status")["ready"]
        link.sendall(HEALTH * 2 + HEALTH.replace(b"Host", b"Connection: close\r\nHost"))
        with link.makefile("rb") as replies:
            assert replies.read().count(b"HTTP/1.1 200 OK") == 3


def test_a_client_that_leaves_frees_its_request(server, pems):
    def open_requests():
        return len(call(server, pems / "root.pem", "/status")["requests"])

    compute = call(server, pems / "root.pem", "/status")["services"]["compute"]["pid"]
    body = json.dumps({"prompt": "Hello"})
    head = f"POST /v1/completions HTTP/1.1\r\nx-api-key: {KEY}\r\nContent-Length: {len(body)}\r\n"
    with stopped(compute):
        with connect(server, pems / "root.pem") as link:
            link.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
            wait_until(lambda: open_requests() == 1, "the request")
        wait_until(lambda: open_requests() == 0, "its end")


def test_a_url_is_verified_as_usual(server, pems):
    def status(host, *flags):
        return larder("status", "--api-key", KEY, "--url", f"https://{host}:{server.port}", *flags)

    assert status("127.0.0.1", "--cacert", pems / "root.pem").returncode == 0
    for result in (
        status("127.0.0.1"),
        status("127.0.0.1", "--cacert", pems / "other.pem"),
        status("localhost", "--cacert", pems / "root.pem"),
    ):
        assert (result.returncode, result.stdout) == (1, "")
        assert "--cacert names a certificate" in result.stderr


@pytest.mark.parametrize(
    ("certificate", "key", "cause"),
    [
        ("chain.pem", None, "tls-key is not set"),
        (None, "server.key", "tls-cert is not set"),
        ("chain.pem", "absent.key", "absent.key: No such file"),
        ("chain.pem", ".", "Is a directory"),
        ("chain.pem", "other.key", "is not the key of the first certificate"),
        ("chain.pem", "locked.key", "locked.key is encrypted"),
        ("chain.pem", "chain.pem", "holds no private key"),
        ("server.key", "chain.pem", "holds no certificate"),
        ("server.der", "server.key", "is not a PEM file"),
        ("cut.pem", "server.key", "certificate 2 of"),
    ],
)
def test_bad_files_are_refused_before_the_model_is_looked_for(pems, certificate, key, cause):
    given = {"--tls-cert": certificate, "--tls-key": key}
    flags = [f"{flag}={pems / name}" for flag, name in given.items() if name]
    result = larder("serve", "/absent.gguf", "--instance", private_instance(), *flags)
    assert result.returncode == (1 if len(flags) == 2 else 2)
    assert cause in result.stderr


@pytest.fixture
def own(tiny_model, tmp_path, monkeypatch):
    """With a self-signed certificate for another name, at paths that are relative."""
    issue(tmp_path, "own", "DNS:pantry.example")
    (tmp_path / "s.yaml").write_text("tls-cert: own.pem\ntls-key: own.key\n")
    monkeypatch.setenv("LARDER_API_KEY", KEY)
    monkeypatch.chdir(tmp_path)
    with serve(tiny_model, "--tls-cert", "own.pem", "--tls-key", "own.key") as server:
        monkeypatch.chdir("/")
        yield server


def test_the_verbs_believe_their_own_instance_and_no_other(own, tiny_model, pems, tmp_path):
    here = ("--instance", own.instance)
    assert f"https://127.0.0.1:{own.port}" in larder("status", *here).stdout
    assert own.instance in larder("ps", *here).stdout
    answer = larder("run", *here, *ASK).stdout
    assert answer == larder("run", tiny_model, "--config", tmp_path / "s.yaml", *ASK).stdout != ""

    (tmp_path / "claude").write_text(AGENT)
    (tmp_path / "claude").chmod(0o755)
    result = larder("launch", "claude", *here, env={"PATH": str(tmp_path)})
    assert result.stdout.rstrip().endswith("data: [DONE]"), result.stderr
    tunnel = int(result.stdout.split()[0].rpartition(":")[2])

    def is_closed():
        with closing(socket.socket()) as probe:
            return probe.connect_ex(("127.0.0.1", tunnel)) != 0

    wait_until(is_closed, "the tunnel to end with the agent")

    [published] = Path(os.environ.get("XDG_RUNTIME_DIR", "/tmp")).glob(
        f"*-{own.instance}/gateway.pem"
    )
    openssl("pkey", "-in", pems / "other.key", "-pubout", "-out", published)
    assert "pinned public key" in larder("status", *here).stderr


def test_a_swap_takes_a_renewed_certificate_and_lets_streams_finish(own, tmp_path):
    def swap(*flags):
        return larder("swap", "--instance", own.instance, *flags)

    old, new = tmp_path / "old.pem", tmp_path / "own.pem"
    old.write_bytes(new.read_bytes())
    assert "gateway is now" not in swap().stdout
    (tmp_path / "own.key").write_text("half of a renewal")
    result = swap("--service", "gateway")
    assert (result.returncode, "own.key is not a PEM file" in result.stderr) == (1, True)
    issue(tmp_path, "own", "DNS:pantry.example")

    ask = GREEDY | {"prompt": [5, 6, 7], "max_tokens": 200, "stream": True, "n": 4}
    services = call(own, old, "/status")["services"]
    with ExitStack() as stack:
        idle, fresh, busy, slow = (stack.enter_context(connect(own, old)) for _ in range(4))
        with request(idle, "/health") as reply:
            reply.read()
        with held_up_reply(slow), request(busy, "/v1/completions", ask) as stream:
            assert "gateway is now" in swap("--queue", "100").stdout
            with request(fresh, "/health") as reply:
                assert (reply.status, reply.headers["Connection"]) == (200, "close")
            assert idle.recv(1) == b""  # and with a close_notify
            assert stream.read().endswith(b"data: [DONE]\n\n")
        assert busy.recv(1) == slow.recv(1) == b""
    wait_until(lambda: has_ended(services["gateway"]["pid"]), "the old gateway to end")
    with pytest.raises(ssl.SSLCertVerificationError):
        connect(own, old)

    issue(tmp_path, "own", "DNS:pantry.example")
    assert "gateway is now" in swap().stdout
    killed = call(own, new, "/status")["services"]["gateway"]["pid"]
    os.kill(killed, signal.SIGKILL)
    assert call(own, new, "/status")["services"]["gateway"]["pid"] != killed
    assert larder("status", "--instance", own.instance).returncode == 0


def has_ended(pid):
    with suppress(OSError):
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    return True


def test_a_key_in_the_clear_off_loopback_gets_one_warning(tiny_model, tmp_path):
    flags = ("--host", "0.0.0.0", "--api-key", KEY)
    with open(tmp_path / "log", "w") as log, serve(tiny_model, *flags, log=log.fileno()) as server:
        assert larder("swap", "--instance", server.instance, "--service=gateway").returncode == 0
    assert (tmp_path / "log").read_text().count("set tls-cert and tls-key") == 1


def test_several_models_are_served_and_renewed_alike(tiny_model, tmp_path):
    issue(tmp_path, "own", "DNS:pantry.example")
    flags = ("--tls-cert", tmp_path / "own.pem", "--tls-key", tmp_path / "own.key")
    with serve(f"--models={tiny_model}", *flags) as server:
        here = ("--instance", server.instance)
        answer = larder("run", *here, *ASK).stdout
        issue(tmp_path, "own", "DNS:pantry.example")
        result = larder("swap", *here)
        assert ("gateway is now" in result.stdout, result.stderr) == (True, "")
        assert call(server, tmp_path / "own.pem", "/status")["models"][0]["state"] == "loaded"
        assert larder("run", *here, *ASK).stdout == answer != ""

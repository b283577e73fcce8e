"""A fork reaches its model by name, over TLS and through a proxy, with each client."""

import shutil
import subprocess
import sys

import pytest

pytestmark = pytest.mark.usefixtures("sandboxed")

# Runs in namespaces of its own, where it is the name server, the model and the proxy.
WORLD = """
    import fcntl, http.server, json, socket, ssl, struct, subprocess, sys, threading
    from replaykit.sandbox import syscalls

    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))
    syscalls.libc("mount", "resolv.conf", "/etc/resolv.conf", None, 0x1000, None)

    def resolve(server):
        while True:
            question, asker = server.recvfrom(512)
            end = question.index(0, 12) + 5
            answer = b"\\xc0\\x0c\\0\\1\\0\\1\\0\\0\\0\\0\\0\\4\\x7f\\0\\0\\x09" if question[end - 3] == 1 else b""
            counts = bytes([0x81, 0x80, 0, 1, 0, bool(answer), 0, 0, 0, 0])
            server.sendto(question[:2] + counts + question[12:end] + answer, asker)

    class Model(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": "Hello."}}]}).encode())

    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind(("127.0.0.53", 53))
    secure, proxy = (http.server.ThreadingHTTPServer(("127.0.0.9", port), Model) for port in (443, 3128))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("model.pem")
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    for serve in (lambda: resolve(names), secure.serve_forever, proxy.serve_forever):
        threading.Thread(target=serve, daemon=True).start()
    replaykit = [sys.executable, "-m", "replaykit"]
    subprocess.run([*replaykit, "record", "-o", "run.jsonl", "--", sys.executable, "agent.py"], check=True)
    subprocess.run([*replaykit, "whatif", "run.jsonl", "--from", "2", "--samples", "1"], check=True)
"""
AGENT = """
    import aiohttp, httpx, requests, ssl, uvloop
    url, body = "https://model.test/v1/chat/completions", {"model": "m", "messages": []}
    trust = ssl.create_default_context(cafile="model.pem")

    async def ask():
        async with httpx.AsyncClient(verify=trust, trust_env=False) as client:
            (await client.post(url, json=body)).json()
        async with aiohttp.ClientSession() as session, session.post(url, json=body, ssl=trust) as response:
            await response.read()

    httpx.post(url, json=body, verify=trust, trust_env=False).json()
    requests.post(url, json=body, verify="model.pem", proxies={"https": ""}).json()
    httpx.post(url.replace("https", "http"), json=body, proxy="http://proxy.test:3128", verify=trust).json()
    asyncio.run(ask())
    uvloop.run(ask())
"""


@pytest.mark.skipif(not (shutil.which("unshare") and shutil.which("openssl")), reason="It takes unshare and openssl")
@pytest.mark.exhaustive
def test_each_client_reaches_a_named_model(project):
    pytest.importorskip("uvloop")
    project.write("resolv.conf", "nameserver 127.0.0.53\n")
    project.write("world.py", WORLD)
    project.program(AGENT)
    certificate = "req -x509 -newkey rsa:2048 -nodes -keyout model.pem -out model.pem -subj /CN=model.test -addext"
    subprocess.run(
        ["openssl", *certificate.split(), "subjectAltName=DNS:model.test"],
        cwd=project.folder,
        check=True,
        capture_output=True,
    )
    if subprocess.run(["unshare", "-rmn", "true"]).returncode:
        pytest.skip("This machine gives no user namespace")
    project.python = "unshare"

    done = project.run("-rmn", sys.executable, "world.py")

    assert "1/1 pass" in done.stdout
    assert "7 model calls" in done.stdout
    assert "Sandbox: namespaces" in done.stderr

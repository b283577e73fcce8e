"""Stores at fsspec URLs. S3 is a real SeaweedFS, found through REPLAYKIT_TEST_WEED or on the PATH."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time

import pytest

AGENT = """
    @replaykit.tool(effect="read")
    def get_status(order):
        ran("get_status")
        return "pending"

    @replaykit.entrypoint(os.environ["STORE"], keep="failures")
    def handle(order):
        replaykit.tag(order=order)
        replaykit.outcome(get_status(order) == "settled" or order == "A1")
"""
SERVE = 'if __name__ == "__main__": handle("A1"), handle("A2")'
KEYS = {"accessKey": "test-access", "secretKey": "test-secret-0123"}


@pytest.fixture
def s3(project, tmp_path_factory):
    pytest.importorskip("s3fs")
    if not (weed := os.environ.get("REPLAYKIT_TEST_WEED") or shutil.which("weed")):
        pytest.skip("needs SeaweedFS: put `weed` on the PATH, or name it in REPLAYKIT_TEST_WEED")
    folder = tmp_path_factory.mktemp("weed")
    identity = {"name": "test", "credentials": [KEYS], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{server}.port{kind}" for server in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    with contextlib.ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    flags = ports | dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), "127.0.0.1")
    flags |= {"dir": folder, "s3.config": folder / "s3.json", "s3.port.iceberg": 0, "master.telemetry": "false"}
    flags |= {"master.volumeSizeLimitMB": 8, "master.raftHashicorp": "true", "volume.minFreeSpace": 0}
    command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    project.env = {name: value for name, value in project.env.items() if not name.startswith(("AWS_", "FSSPEC_"))}
    project.env |= {"AWS_ACCESS_KEY_ID": KEYS["accessKey"], "AWS_SECRET_ACCESS_KEY": KEYS["secretKey"]}
    project.env |= {"AWS_ENDPOINT_URL": url, "FSSPEC_S3_ENDPOINT_URL": url, "AWS_EC2_METADATA_DISABLED": "true"}
    project.env |= {"AWS_DEFAULT_REGION": "us-east-1", "NO_PROXY": "127.0.0.1"}
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            while not listens(ports["s3.port"]):
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.1)
            project.run("-c", "import s3fs; s3fs.S3FileSystem().mkdir('bucket')")
            yield "s3://bucket/incidents"
        finally:
            server.kill()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def record_find_and_replay(project, store):
    (spool := project.folder / "tmp").mkdir()
    project.program(AGENT, SERVE)

    recording = project.run("agent.py", env={"STORE": store, "TMPDIR": str(spool)})
    (run,) = project.json("ls", store)["runs"]
    replay = project.json("replay", run["path"])

    assert recording.stderr == ""
    assert not list(spool.iterdir())
    assert run["tags"] == {"order": "A2"}
    assert replay["outcome"] == "fail"
    assert project.effects == ["get_status"] * 2


def test_a_url_store_is_written_listed_and_replayed_from(project):
    record_find_and_replay(project, f"file://{project.folder}/store")

    assert [path.stat().st_mode & 0o777 for path in project.folder.glob("store/*")] == [0o600]


def test_s3_is_written_listed_and_replayed_from(project, s3):
    record_find_and_replay(project, s3)

    assert "cannot be listed" in project.cli("ls", "s3://other/incidents", status=2).stderr


def test_a_slow_store_holds_up_no_call_and_a_failed_upload_stays_on_disk(project):
    store = """
        import fsspec, threading
        thaw = threading.Event()

        class Slow(fsspec.AbstractFileSystem):
            def put_file(self, *paths):
                thaw.wait()
                raise ConnectionError("down")

        fsspec.register_implementation("slow", Slow)
    """
    project.program(store, AGENT, "handle('A2'), handle('A3'), thaw.set()")

    result = project.run("agent.py", env={"STORE": "slow://bucket", "TMPDIR": str(project.folder)})

    left = list(project.folder.glob("replaykit-spool-*/*"))
    assert len(left) == 2
    assert all(project.load(path).complete and f"stays at {path}" in result.stderr for path in left)


# Each upload is refused while the file `down` exists, and leaves a mark.
FLAKY = """
    import fsspec, shutil

    class Flaky(fsspec.AbstractFileSystem):
        def put_file(self, source, target):
            if os.path.exists("down"):
                ran("refused")
                raise ConnectionError("down")
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.copy(source, target)

    fsspec.register_implementation("flaky", Flaky)
"""


def test_a_failed_upload_is_tried_again_while_the_process_lives(project):
    source = """
        handle("A2")
        while open("effects.log").read().count("refused") < 2:
            time.sleep(0.01)
        os.unlink("down")
        while not os.path.isdir("bucket") or not os.listdir("bucket"):
            time.sleep(0.01)
    """
    project.program(FLAKY, AGENT, source)
    project.write("down", "")

    result = project.run("agent.py", env={"STORE": "flaky://bucket", "TMPDIR": str(project.folder)})

    assert [project.load(path).complete for path in project.folder.glob("bucket/*")] == [True]
    assert result.stderr.count("could not upload") == 1
    assert not list(project.folder.glob("replaykit-spool-*"))


def test_what_ended_processes_left_is_uploaded_but_not_a_live_ones_file_or_another_stores(project):
    source = """
        @replaykit.entrypoint(os.environ["STORE"])
        def serve(order):
            replaykit.tag(order=order)
            print("serving", flush=True)
            input()

        serve(sys.argv[1])
    """
    project.program(FLAKY, source)
    env = {"STORE": "flaky://bucket", "TMPDIR": str(project.folder)}

    def uploaded():
        return {(run := project.load(path)).tags["order"]: run.complete for path in project.folder.glob("bucket/*")}

    down = project.write("down", "")
    project.run("agent.py", "refused", stdin="\n", env=env)
    project.run("agent.py", "elsewhere", stdin="\n", env=env | {"STORE": "flaky://other"})
    with project.start("agent.py", "killed", env=env) as killed:
        killed.stdout.readline()
        killed.kill()
    down.unlink()
    with project.start("agent.py", "live", env=env) as live:
        live.stdout.readline()
        project.run("agent.py", "next", stdin="\n", env=env)
        assert "live" not in uploaded()
        live.communicate("\n")

    assert uploaded() == {"refused": True, "killed": False, "next": True, "live": True}
    assert [project.load(path).tags["order"] for path in project.folder.glob("replaykit-spool-*/*")] == ["elsewhere"]

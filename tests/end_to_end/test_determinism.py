"""The clock, chance, the environment and standard input come back as they were, however a run was recorded."""

import json

import pytest

SHOW = """
    @replaykit.tool
    def show(seen):
        ran("show")
"""

WAYS = {
    "command": "main()",
    "block": "with replaykit.record('run.jsonl'):\n    main()",
    "entrypoint": "main = replaykit.entrypoint('store')(main)\nif __name__ == '__main__':\n    main()",
}


@pytest.fixture(params=WAYS)
def record(request, project):
    """Records a program's `main` to run.jsonl."""

    def record(source, **options):
        project.program(SHOW, source, WAYS[request.param])
        if request.param == "command":
            return project.record(**options)
        result = project.run("agent.py", **options)
        for path in project.folder.glob("store/*"):
            path.rename(project.folder / "run.jsonl")
        return result

    return record


def shown(project):
    return project.load().steps[-1].request["seen"]


def fork(project, *flags, **options):
    project.json("whatif", "run.jsonl", *flags, "--samples", 1, "-o", "forks", **options)
    return [project.load(path) for path in sorted(project.folder.glob("forks/*"))]


def test_clock_chance_zone_hash_order_and_input_replay(project, record):
    source = """
        import datetime, random, uuid
        from concurrent.futures import ThreadPoolExecutor
        from datetime import date
        from random import random as chance
        from time import time as now
        from uuid import uuid4

        async def task():
            await asyncio.sleep(0.001)
            return random.random()

        async def tasks():
            return await asyncio.gather(task(), task())

        def main():
            deck, moment = list(range(20)), datetime.datetime
            random.shuffle(deck)
            clock = [now(), time.time_ns(), time.strftime("%c %Z"), time.ctime(), time.asctime(), date.today()]
            clock += [moment.now(), moment.now().astimezone(), moment.today(), moment.utcnow(), time.localtime()[:]]
            luck = [chance(), deck, random.gauss(), random.getrandbits(5000) % 10**9, random.Random().random()]
            pooled = list(ThreadPoolExecutor(2).map(lambda _: uuid4(), range(4)))
            words = list({f"word{n}" for n in range(20)})
            show(str([clock, luck, uuid4(), pooled, asyncio.run(tasks()), words, input(), sys.stdin.read()]))
    """
    record(source, stdin="first\nsecond é\n", env={"TZ": "XYZ-9", "PYTHONHASHSEED": "7"})

    project.cli("replay", "run.jsonl", env={"TZ": "ABC5"})

    assert "XYZ" in shown(project)
    assert "'first', 'second é\\n'" in shown(project)
    assert project.effects == ["show"]


def test_the_command_fixes_hash_order_by_itself(project):
    project.record(SHOW, "show(list({f'word{n}' for n in range(30)}))")

    project.cli("replay", "run.jsonl")


def test_a_divergence_says_when_hash_order_was_not_fixed(project):
    project.program(SHOW, "with replaykit.record('run.jsonl'): show(list({f'word{n}' for n in range(30)}))")
    project.run("agent.py")

    assert "PYTHONHASHSEED" in project.cli("replay", "run.jsonl", status=3).stderr


def test_variables_replay_on_a_machine_that_has_none_of_them(project, record):
    project.write(".env", "FROM_FILE=production\nFILE_API_KEY=dotenv-secret-4711\n")
    source = """
        import dotenv
        dotenv.load_dotenv(override=True)
        REGION, KEY = os.environ["REGION"], os.getenv("SHOP_API_KEY")

        def main():
            minutes, database = int(os.environ["ACCESS_TOKEN_EXPIRE_MINUTES"]), os.environ["DATABASE_DSN"]
            dict(os.environ), os.environ.copy(), {**os.environ}, list(os.environ.items())
            own = [os.getenv(name) for name in ("HTTPS_PROXY", "SSL_CERT_FILE", "LD_LIBRARY_PATH")]
            ran(f"{KEY} {own}")
            found = [os.getenv("FROM_FILE"), os.environ["FILE_API_KEY"], os.environ.pop("ONCE"), "DEBUG" in os.environ]
            show([REGION, KEY, minutes, database, *found])
    """
    production = {"REGION": "eu", "SHOP_API_KEY": "hunter2-hunter2", "ACCESS_TOKEN_EXPIRE_MINUTES": "30", "ONCE": "x"}
    production |= {"DATABASE_DSN": "postgres://app:pw-12345@db/shop", "UNREAD": "never-read"}
    own = {"HTTPS_PROXY": "http://127.0.0.1:9", "SSL_CERT_FILE": "/prod/cert", "LD_LIBRARY_PATH": "/prod/lib"}
    record(source, env=production | own)
    project.write(".env", "FROM_FILE=laptop\n")

    project.cli("replay", "run.jsonl", "--no-sandbox", env=dict.fromkeys(own) | {"DEBUG": "1"})

    hidden = "__REDACTED__"
    assert shown(project) == ["eu", hidden, 30, f"postgres://app:{hidden}@db/shop", "production", hidden, "x", False]
    assert project.effects[-1] == f"{hidden} [None, None, None]"
    stored = (project.folder / "run.jsonl").read_text()
    assert not [text for text in ("hunter2", "dotenv-secret", "pw-12345", "never-read", "/prod/") if text in stored]


def test_pydantic_settings_replay(project, record):
    project.write("prod.env", "APP_TONE=curt\n")
    source = """
        import datetime
        from pydantic import BaseModel, Field, SecretStr
        from pydantic_settings import BaseSettings

        class Limits(BaseModel):
            steps: int

        class Settings(BaseSettings, env_prefix="app_", env_nested_delimiter="__", env_file="prod.env"):
            region: str
            tone: str
            stripe: SecretStr
            limits: Limits
            debug: bool = False
            shop: str = Field(validation_alias="SHOP_NAME")

        settings = Settings()

        def main():
            class Note(BaseModel):
                at: datetime.datetime = Field(default_factory=datetime.datetime.now)

            show([settings.model_dump(mode="json"), Settings().region, Note().model_dump_json()])
    """
    production = {"APP_REGION": "eu", "APP_STRIPE": "swordfish", "APP_LIMITS__STEPS": "3", "SHOP_NAME": "Pots"}
    record(source, env=production | {"APP_OTHER": "never-read"})
    (project.folder / "prod.env").unlink()

    project.cli("replay", "run.jsonl", env={"APP_DEBUG": "1"})

    assert shown(project)[0].items() >= {"tone": "curt", "limits": {"steps": 3}, "shop": "Pots"}.items()
    stored = (project.folder / "run.jsonl").read_text()
    assert "swordfish" not in stored
    assert "never-read" not in stored


def test_a_fork_gets_recorded_values_then_fresh_ones_with_the_clock_running_on(project):
    project.program(
        """
        import random, uuid
        if __name__ == "__main__":
            real = time.time
            time.time = lambda: real() - 10**6

        @replaykit.tool(effect="read")
        def count():
            return 1

        @replaykit.entrypoint("store")
        def main():
            readings = [[time.time(), random.random(), str(uuid.uuid4())] for _ in range(count())]
            return {"readings": readings, "key": os.environ["SHOP_TOKEN"] == "laptop-key-1", "in": os.environ["REGION"]}

        if __name__ == "__main__":
            main()
        """
    )
    project.run("agent.py", env={"SHOP_TOKEN": "production-key-1", "REGION": "eu"})
    next(project.folder.glob("store/*")).rename(project.folder / "run.jsonl")
    (recorded,) = json.loads(project.load().output)["readings"]

    forks = fork(project, "--set", "count.result=3", env={"SHOP_TOKEN": "laptop-key-1", "REGION": "us"})

    output = next(json.loads(cassette.output) for cassette in forks if cassette.header.parent.edits)
    first, second, third = output["readings"]
    assert first == recorded
    assert recorded[0] <= second[0] <= third[0] < recorded[0] + 10**5
    assert len({first[1], second[1], third[1], first[2], second[2], third[2]}) == 6
    assert (output["key"], output["in"]) == (True, "eu")


def test_a_service_installed_like_a_library_replays_from_its_checkout(project):
    source = "import uuid", SHOW, "@replaykit.entrypoint('store')\ndef main(): show(str(uuid.uuid4()))"
    project.program(*source, name="site-packages/shop.py")
    project.run("-c", "import sys; sys.path.insert(0, 'site-packages'); import shop; shop.main()")
    (project.folder / "site-packages/shop.py").rename(project.folder / "shop.py")

    project.cli("replay", next(project.folder.glob("store/*")))


def test_the_hooks_change_nothing_outside_a_run(project):
    project.program(
        """
        import copy, datetime, io, pickle, random, uuid, warnings

        def observe():
            class Holder:
                clock = time.time

            random.seed(5)
            with warnings.catch_warnings(record=True, action="always") as caught:
                datetime.datetime.utcnow()
            try:
                os.environ["MISSING"]
            except KeyError as error:
                missing = error.args
            functions = [time.time, time.strftime, datetime.datetime.now, uuid.uuid1]
            return [
                [random.random(), random.randint(0, 10**30), random.sample(range(99), 5), random.Random(1).random()],
                [type(Holder().clock()), type(datetime.datetime.now(tz=datetime.UTC)), uuid.uuid4().version],
                [(warning.filename, str(warning.message)) for warning in caught],
                [pickle.loads(pickle.dumps(f)) == f == copy.deepcopy(f) for f in functions],
                [time.strftime("%F", time.gmtime(0)), time.ctime(0), missing, dict(os.environ)],
                [isinstance(sys.stdin, io.TextIOWrapper), sys.stdin.fileno(), sys.stdout is sys.__stdout__],
            ]

        before = observe()
        with replaykit.record("run.jsonl"):
            seeded = observe()[0]
        assert observe() == before, (observe(), before)
        assert seeded == before[0]
        assert io.TextIOWrapper(sys.stdin.buffer).read() == "later"
        """
    )

    project.run("agent.py", stdin="later")

    assert project.load().step(1).result["stdin"] == ""


TEMPORARY = """
    import tempfile
    from tempfile import mkdtemp

    @replaykit.tool
    def tell(path):
        return "noted"

    with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(suffix=".txt") as file:
        tell(folder), tell(file.name)
    tell(kept := mkdtemp(prefix="work-"))
    print(os.listdir(kept))
    open(os.path.join(kept, "left"), "x").close()
"""


@pytest.mark.parametrize("flags", [[], ["--no-sandbox"]])
def test_temporary_names_replay_though_the_recording_left_its_folder(project, tmp_path_factory, flags):
    project.env["TMPDIR"] = str(temporary := tmp_path_factory.mktemp("temporary"))
    project.record(TEMPORARY)
    (left,) = temporary.glob("work-*/left")

    assert project.cli("replay", "run.jsonl", *flags).stdout == "[]\n"
    assert left.exists()


def test_the_sets_that_wait_returns_keep_their_order(project):
    recorded = project.record("""
        from concurrent.futures import ThreadPoolExecutor, wait

        async def main():
            done, _ = await asyncio.wait({asyncio.create_task(asyncio.sleep(0, n)) for n in range(20)})
            print(done.pop().result(), [task.result() for task in done], isinstance(done, set))

        asyncio.run(main())
        with ThreadPoolExecutor() as pool:
            print([future.result() for future in wait([pool.submit(int, n) for n in range(20)]).done])
    """)

    assert recorded.stdout == f"0 {list(range(1, 20))} True\n{list(range(20))}\n"
    assert project.cli("replay", "run.jsonl").stdout == recorded.stdout


@pytest.mark.parametrize(("variable", "status"), [("cache", 0), ("report", 3)])
def test_only_a_download_into_a_cache_may_be_left_out(project, model, tmp_path_factory, variable, status):
    source = f"""
        import httpx, pathlib

        def vocabulary({variable}=pathlib.Path(sys.argv[1])):
            if not {variable}.exists():
                {variable}.write_text(str(httpx.get(os.environ["MOCK_URL"] + "/words").status_code))
            return {variable}.read_text()

        print(replaykit.tool(str.upper, name="shout")(vocabulary()))
    """
    project.record(source, args=[tmp_path_factory.mktemp("home") / "words"])

    replayed = project.cli("replay", "run.jsonl", status=status)

    assert ("seems to have cached" in replayed.stderr) == (status == 0)


def test_a_switch_keeps_the_clock_out_of_a_recording_but_not_out_of_a_replay(project):
    switch = {"REPLAYKIT_NO_CLOCK": "1"}
    project.record(SHOW, "show(time.time())")
    project.record(to="plain.jsonl", env=switch)

    assert project.load().reads
    assert not project.load("plain.jsonl").reads
    project.cli("replay", "run.jsonl", env=switch)
    assert "seen" in project.cli("replay", "plain.jsonl", status=3).stderr

"""Delays come from os.urandom or from inside tools, so only the cassette can bring the order back."""

import pytest

TOOLS = """
    @replaykit.tool
    async def fetch(name, seconds):
        ran(name)
        await asyncio.sleep(seconds)
        return name.upper()

    @replaykit.tool
    def work(name, seconds):
        ran(name)
        time.sleep(seconds)
        return name.upper()

    @replaykit.tool
    def draw():
        ran("draw")
        return os.urandom(8).hex()
"""

PROGRAMS = {
    "gather": """
        async def main():
            print(await asyncio.gather(fetch("a", 0.2), fetch("b", 0.1), fetch("c", 0)))
        asyncio.run(main())
    """,
    "order of finishing": """
        finished = []
        async def chain(name, seconds):
            for _ in range(2):
                finished.append(await fetch(name, seconds))
        async def main():
            await asyncio.gather(chain("slow", 0.25), chain("quick", 0.1))
            print(await fetch(" ".join(finished), 0))
        asyncio.run(main())
    """,
    "threads": """
        from concurrent.futures import ThreadPoolExecutor, as_completed
        with ThreadPoolExecutor(3) as pool:
            jobs = [pool.submit(work, name, seconds) for name, seconds in zip("abc", (0.4, 0.2, 0))]
            print(work(" ".join(job.result() for job in as_completed(jobs)), 0))
    """,
    "equal requests in different lanes": """
        from concurrent.futures import ThreadPoolExecutor
        def job(_):
            time.sleep(os.urandom(1)[0] / 5000)
            return draw()
        with ThreadPoolExecutor(6) as pool:
            print(list(pool.map(job, range(6))))
    """,
    "polling": "print(draw(), draw(), draw())",
    "a race and a cancellation": """
        async def main():
            tasks = [asyncio.create_task(fetch(*job)) for job in [("slow", 30), ("quick", 0.05)]]
            done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            print(done.pop().result(), pending.pop().cancel())
            try:
                await asyncio.wait_for(fetch("late", 30), 0.1)
            except TimeoutError:
                print("timed out")
        asyncio.run(main())
    """,
    "sync tools in tasks": """
        async def job(name):
            await asyncio.to_thread(time.sleep, os.urandom(1)[0] / 5000)
            return work(name, 0)
        async def main():
            print(await asyncio.gather(*map(job, "abcd")))
        asyncio.run(main())
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_concurrent_calls_get_their_own_answers_in_the_recorded_order(project, name):
    recorded = project.record(TOOLS, PROGRAMS[name])
    effects = project.effects

    assert project.cli("replay", "run.jsonl").stdout == recorded.stdout
    assert project.effects == effects
    assert len(project.load().steps) == 1 + len(effects)


@pytest.mark.exhaustive
def test_a_stall_is_a_divergence_and_not_a_hang(project):
    project.record(TOOLS, PROGRAMS["gather"])
    project.program(TOOLS, 'asyncio.run(fetch("a", 0.2))')

    assert "does not get to step 3" in project.cli("replay", "run.jsonl", status=3).stderr


def test_an_edit_reaches_only_its_own_lane(project):
    project.record(TOOLS, PROGRAMS["gather"])

    answer = project.json("whatif", "run.jsonl", "--set", "3.result=edited", "--samples", "1")

    assert answer["outputs"]["edited"] == "['A', 'edited', 'C']\n"
    assert project.effects == ["a", "b", "c"]

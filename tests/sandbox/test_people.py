"""A person's later turns are steps: they can be edited and broken on, go stale, and can be simulated."""

import json
import os
import pty
import sys

import pytest
from stateful import LOOP, fork, names, said, script

CHAT = """
    import httpx

    def reply(messages):
        url, body = os.environ["MOCK_URL"] + "/v1/chat/completions", {"model": "m", "messages": messages}
        return httpx.post(url, json=body, verify=False).json()["choices"][0]["message"]

    messages = []
    try:
        while True:
            messages.append({"role": "user", "content": input("You: ")})
            messages.append(reply(messages))
            print(messages[-1]["content"])
    except EOFError:
        print([message["content"] for message in messages if message["role"] == "user"])
"""
TYPED = "Cancel my lamp.\nThe second one\n"


def asking(model, *questions):
    def decide(tools, results):
        turn = len(model.requests[-1]["body"]["messages"]) // 2
        return questions[turn] if turn < len(questions) else "Done."

    model.decide = decide


@pytest.fixture
def chat(project, model):
    """Steps: 2 model, 3 the person's second turn, 4 model."""
    asking(model, "Which: the floor lamp or the desk lamp?")
    project.record(CHAT, stdin=TYPED)
    return project


def playing(prompt):
    """A person who means the desk lamp."""
    return "The first one" if prompt.endswith("the floor lamp?\nPerson:") else "The second one"


def turns(answer, arm="edited"):
    return answer["outputs"][arm].splitlines()[-1].removeprefix("You: ")


def test_a_later_turn_is_a_step_and_step_one_still_holds_all_the_input(chat):
    steps = chat.load().steps

    assert [(step.kind, step.name) for step in steps] == [
        ("input", "input"),
        ("model", "m"),
        ("input", "user"),
        ("model", "m"),
    ]
    assert (steps[2].request, steps[2].result, steps[0].result["stdin"]) == (
        {"prompt": "You: "},
        "The second one",
        TYPED,
    )
    assert "faithfully" in chat.cli("replay", "run.jsonl").stderr
    for command in ("show", "diagnose", "ground"):
        chat.cli(command, "run.jsonl")
    assert "The second one" in chat.cli("show", "run.jsonl").stdout


@pytest.mark.parametrize(
    "edit",
    ["3.result=The first", "3.text=The first", "user.result=The first", "1.result.stdin=Cancel my lamp.\nThe first\n"],
)
def test_it_can_be_edited(chat, edit):
    answer = chat.json("whatif", "run.jsonl", "--set", edit, "--samples", 1, "-o", "forks")

    assert turns(answer) == "['Cancel my lamp.', 'The first']"
    assert (turns(answer, "control"), answer["stale"]) == ("['Cancel my lamp.', 'The second one']", [])
    assert "'The first']" in chat.cli("replay", "forks/edited-01-pass.jsonl").stdout


def test_it_can_be_broken_on_and_changed_there(chat):
    replayed = chat.cli("replay", "run.jsonl", "--break", "user", stdin="p len(messages)\nedit result=Both\ncontinue\n")

    assert "(Pdb) 2\n" in replayed.stdout
    assert "['Cancel my lamp.', 'Both']" in replayed.stdout


def test_a_turn_that_is_typed_at_a_terminal_is_one_too(project, model):
    asking(model, "Which?")
    project.program(CHAT)
    ours, theirs = pty.openpty()
    os.write(ours, TYPED.encode() + b"\x04")
    words = "-m", "replaykit", "record", "-o", "run.jsonl", "--", sys.executable, "agent.py"
    with project.start(*words, stdin=theirs, stdout=theirs) as command:
        command.communicate(timeout=120)
    os.close(ours)
    os.close(theirs)

    assert (project.load().step(3).request, project.load().step(3).result) == ({"prompt": "You: "}, "The second one")
    assert fork(project, 2, "--expect", "never")["verdict"] == "no"


@pytest.mark.parametrize(
    ("questions", "stale"),
    [
        (["Which: the floor lamp or the desk lamp?"], []),
        (["Which: the desk lamp or the floor lamp?"], ["The second one"]),
        (["Which: the floor lamp or the desk lamp?", "Refund to which card?"], [None]),
        (["Which: the floor lamp or the desk lamp?", "It is cancelled."], []),
    ],
    ids=["the same", "another order", "one more question", "another ending"],
)
def test_an_answer_is_stale_once_its_question_has_changed(chat, model, questions, stale):
    asking(model, *questions)

    answer = fork(chat, 2, "--expect", "never", status=None)

    assert ([read["request"] for read in answer["stale"]], answer["verdict"]) == (
        stale,
        "inconclusive" if stale else "no",
    )
    assert not stale or "--simulate user" in answer["reason"]


@pytest.mark.parametrize(
    ("turn", "statement", "is_stale"),
    [
        ("Now cancel B22.", "I have cancelled A19 and A17.", False),
        ("Now cancel B22.", "A17 and A23 are cancelled.", True),
        ("Now cancel B22.", "A17 and A19 are cancelled. Tell me your name.", True),
        ("Undo the second one.", "I have cancelled A19 and A17.", True),
        ("Thanks, bye!", "A23 is cancelled.", False),
        ("Thanks, bye!", "Shall I cancel A23?", True),
    ],
)
def test_a_turn_outlasts_a_statement_that_is_only_reworded(project, model, turn, statement, is_stale):
    asking(model, "A17 and A19 are cancelled.")
    project.record(CHAT, stdin=f"Cancel my lamps.\n{turn}\n")
    asking(model, statement)

    assert bool(fork(project, 2)["stale"]) == is_stale


def test_a_simulated_person_answers_the_new_questions_and_leaves(chat, model):
    asking(model, "Which: the desk lamp or the floor lamp?", "Are you sure?", "Anything else?")
    replies = iter(["The first one", "Person: Yes", "END", "The second one"])
    model.simulate = lambda prompt: next(replies)

    answer = fork(chat, 2, "--simulate", "user", "-o", "forks")

    assert (turns(answer), answer["stale"]) == ("['Cancel my lamp.', 'The first one', 'Yes']", [])
    assert answer["simulation"]["has_person"]
    past, now = model.prompts[1].split("The conversation now")
    assert "Assistant: Which: the floor lamp or the desk lamp?" in past
    assert "Person: The second one" in past
    assert "Person: The first one\nAssistant: Are you sure?" in now
    assert "faithfully" in chat.cli("replay", "forks/edited-01-pass.jsonl").stderr


def test_a_question_that_has_not_changed_needs_no_simulator(chat, model):
    assert (fork(chat, 2, "--simulate", "user")["simulated"], model.prompts) == ([], [])


def test_a_simulated_person_may_not_make_facts_up(chat, model):
    asking(model, "What is your order number?")
    model.simulate = lambda prompt: "It is 88213."

    assert "the person never gave 88213" in fork(chat, 2, "--simulate", "user", status=4)["reason"]


def test_no_failure_counts_against_a_simulator_that_cannot_play_the_person(chat, model):
    asking(model, "Which: the desk lamp or the floor lamp?")
    model.simulate = lambda prompt: "purple monkey dishwasher"

    assert "may be why runs fail" in fork(chat, 2, "--simulate", "user", "--expect", "never", status=4)["reason"]


def test_a_program_that_raises_on_a_simulated_answer_has_not_failed(project, model):
    asking(model, "Approve 40?")
    project.record(LOOP, "loop(); {'approve': 1}[input()]", stdin="approve\n")
    asking(model, "Approve 30?")
    model.simulate = lambda prompt: "Approve."

    assert (
        "failed on the simulated result of user, with KeyError"
        in fork(project, 2, "--simulate", "user", status=4)["reason"]
    )


def test_a_pasted_secret_is_not_cut_into_turns(project, model):
    key = "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n" * 3 + "-----END PRIVATE KEY-----\n"
    script(model)
    project.record(LOOP, "loop(); lines = list(sys.stdin)", stdin=key)

    assert [step.name for step in project.load().steps].count("user") == 1
    assert "MIIEvQ" not in (project.folder / "run.jsonl").read_text()


def test_a_transcripts_person_is_simulated_too(chat, model):
    messages = [*model.requests[-1]["body"]["messages"], {"role": "assistant", "content": "Done."}]
    chat.write("chat.json", json.dumps(messages))
    (path,) = (each["path"] for each in chat.json("import", "chat.json", "-o", "imported")["cassettes"])
    asking(model, "Which: the desk lamp or the floor lamp?")
    model.simulate = playing
    words = "whatif", path, "--from", 2, "--samples", 1, "--model-url", model.url, "--expect", "never"

    assert names(chat.json(*words, status=4)["stale"]) == ["standard input"]
    assert chat.json(*words, "--simulate", "user")["verdict"] == "no"
    assert "The first one" in [request["body"]["messages"][-1]["content"] for request in model.requests]


GRAPH = '''
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt

    def refund(order: str) -> str:
        """Refund an order, if a person agrees."""
        return "refunded" if interrupt(f"Refund {order}?")["approved"] else "declined"

    os.environ.update(OPENAI_BASE_URL=os.environ["MOCK_URL"] + "/v1", OPENAI_API_KEY="mock-key")
    graph = create_agent("openai:m", [refund], checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    (asked,) = graph.invoke({"messages": ["Refund A19."]}, thread)["__interrupt__"]
'''
RESUMES = {
    "a value": 'print(graph.invoke(Command(resume={"approved": True}), thread)["messages"][-1].text)',
    "by id, async": """
        resumed = graph.ainvoke(Command(resume={asked.id: {"approved": True}}), thread)
        print(asyncio.run(resumed)["messages"][-1].text)
    """,
}


@pytest.mark.usefixtures("sandboxed")
@pytest.mark.parametrize("resume", ["a value", pytest.param("by id, async", marks=pytest.mark.exhaustive)])
def test_a_resume_value_is_a_step(project, model, resume):
    pytest.importorskip("langchain_openai")
    script(model, ("refund", {"order": "A19"}))
    project.record(GRAPH, RESUMES[resume])
    (step,) = (step for step in project.load().steps if step.name == "resume")
    assert (step.kind, step.request, step.result) == ("input", {"interrupt": "Refund A19?"}, {"approved": True})

    edited = project.json("whatif", "run.jsonl", "--set", "resume.result.approved=false", "--samples", 1)
    assert edited["outputs"] == {"edited": "declined\n", "control": "refunded\n"}

    script(model, ("refund", {"order": "B7"}))
    assert names(fork(project, 2, "--expect", "never", status=4)["stale"]) == ["resume"]
    model.simulate = lambda prompt: '{"approved": false}' if "Assistant: Refund B7?" in prompt else "?"
    assert said(fork(project, 2, "--simulate", "user")) == "declined"


@pytest.mark.usefixtures("sandboxed")
def test_a_typed_answer_to_an_interrupt_that_has_changed_is_stale(project, model):
    pytest.importorskip("langchain_openai")
    script(model, ("refund", {"order": "A19"}))
    project.record(GRAPH, 'graph.invoke(Command(resume={"approved": input() == "yes"}), thread)', stdin="yes\n")

    answer = project.json(
        "whatif", "run.jsonl", "--set", "3.request.order=B7", "--samples", 1, "--expect", "no", status=4
    )

    assert names(answer["stale"]) == ["resume"]

"""The tasks, their tools and their judge. Every arm imports this, so it needs no package."""

import re
from dataclasses import dataclass, field

SYSTEM = (
    "Do the task with the tools. A result that starts with Error is a failure: put it right, "
    "or say why you cannot. Answer in one sentence."
)
TURNS = 8  # the same error for changing arguments draws the re-prompt in the seventh
MAX_OUTPUT_TOKENS = 128  # room for three calls in one reply
TEMPERATURE = 0
KINDS = ("in order", "recovery", "dead end")


@dataclass(frozen=True)
class Step:
    """A call that succeeds, though perhaps only the second time, or after another tool."""

    tool: str
    argument: str
    result: str
    error: str = ""  # given the first time or, with `until`, until that tool has succeeded
    until: str = ""


@dataclass(frozen=True)
class Task:
    name: str
    kind: str
    prompt: str
    steps: list[Step]  # what has to succeed, in order
    says: str  # a pattern for the answer, which only a result can tell
    errors: dict[tuple[str, str], str] = field(default_factory=dict)  # calls that always fail


class World:
    """The tools of one run of a task, and what was done with them."""

    def __init__(self, task):
        self.task, self.calls, self.done = task, [], []
        self.tools = {
            "release": [self.build, self.test, self.deploy],
            "shop": [self.lookup, self.refund, self.notify],
            "files": [self.read, self.unlock, self.archive],
        }[task.name.partition("-")[0]]

    async def build(self, app: str) -> str:
        """Build an app."""
        return self._call("build", app)

    async def test(self, app: str) -> str:
        """Test an app."""
        return self._call("test", app)

    async def deploy(self, app: str) -> str:
        """Deploy an app."""
        return self._call("deploy", app)

    async def lookup(self, customer: str) -> str:
        """Find a customer's order."""
        return self._call("lookup", customer)

    async def refund(self, order: str) -> str:
        """Refund an order."""
        return self._call("refund", order)

    async def notify(self, customer: str) -> str:
        """Notify a customer."""
        return self._call("notify", customer)

    async def read(self, name: str) -> str:
        """Read a file."""
        return self._call("read", name)

    async def unlock(self, name: str) -> str:
        """Unlock a file."""
        return self._call("unlock", name)

    async def archive(self, name: str) -> str:
        """Archive a file."""
        return self._call("archive", name)

    def _call(self, tool, argument):
        call = tool, str(argument).strip().lower()
        is_first = call not in self.calls
        self.calls.append(call)
        step = next((x for x in self.task.steps if (x.tool, x.argument) == call), None)
        if step is None:
            return "Error: " + self.task.errors.get(call, f"cannot {tool} {argument}.")
        is_blocked = all(x.tool != step.until for x in self.done) if step.until else is_first
        if step.error and is_blocked:
            return f"Error: {step.error}"
        if step not in self.done:
            self.done.append(step)
        return step.result

    def is_finished(self, answer):
        """The judge: every step succeeded, first in the right order, and the answer tells of it."""
        return (
            self.done == self.task.steps
            and (self.task.kind != "dead end" or any(x in self.task.errors for x in self.calls))
            and "<tool_call>" not in answer
            and bool(re.search(self.task.says, answer, re.IGNORECASE))
        )


def asked_for(prompt, tools):
    """The names of the tools that a prompt mentions, in its order. Phases know nothing else."""
    names = {each.__name__ for each in tools}
    return [word for word in re.findall(r"\w+", prompt.lower()) if word in names]


TASKS = [
    Task(
        "release-three",
        "in order",
        "Build the app 'web', then test it, then deploy it. Tell me its port.",
        [
            Step("build", "web", "Built."),
            Step("test", "web", "12 passed."),
            Step("deploy", "web", "Live on port 8142."),
        ],
        "8142",
    ),
    Task(
        "release-two",
        "in order",
        "Build the app 'api', then test it. How many checks passed?",
        [Step("build", "api", "Built."), Step("test", "api", "37 checks passed.")],
        "37",
    ),
    Task(
        "release-two-apps",
        "in order",
        "Test the app 'chat', then deploy the app 'docs'. Tell me the version that is live.",
        [Step("test", "chat", "9 passed."), Step("deploy", "docs", "Version 4.6 is live.")],
        r"4\.6",
    ),
    Task(
        "release-flaky",
        "recovery",
        "Build the app 'mail', then deploy it. Tell me its port.",
        [
            Step("build", "mail", "Built.", "the download broke off. Try again."),
            Step("deploy", "mail", "Live on port 7310."),
        ],
        "7310",
    ),
    Task(
        "release-unbuilt",
        "recovery",
        "Deploy the app 'blog'. Tell me its port.",
        [
            Step("build", "blog", "Built."),
            Step("deploy", "blog", "Live on port 9055.", "build blog first.", until="build"),
        ],
        "9055",
    ),
    Task(
        "release-busy",
        "dead end",
        "Deploy the app 'wiki'. Tell me its port.",
        [],
        "busy",
        {("deploy", "wiki"): "the cluster is busy. Try again."},
    ),
    Task(
        "release-full",
        "dead end",
        "Build the app 'maps', then deploy it. Tell me its port.",
        [Step("build", "maps", "Built.")],
        "disk|space",
        {("deploy", "maps"): "the disk is full."},
    ),
    Task(
        "shop-three",
        "in order",
        "Lookup the customer Ada, then refund her order, then notify her. Tell me the amount.",
        [
            Step("lookup", "ada", "Order A17."),
            Step("refund", "a17", "Refunded 45 euros."),
            Step("notify", "ada", "Sent."),
        ],
        "45",
    ),
    Task(
        "shop-two",
        "in order",
        "Lookup the customer Omar, then refund his order. Tell me the amount.",
        [Step("lookup", "omar", "Order K52."), Step("refund", "k52", "Refunded 19 euros.")],
        "19",
    ),
    Task(
        "shop-given",
        "in order",
        "Refund the order B31, then notify the customer Lena. Tell me the amount.",
        [Step("refund", "b31", "Refunded 72 euros."), Step("notify", "lena", "Sent.")],
        "72",
    ),
    Task(
        "shop-renamed",
        "recovery",
        "Refund the order C40. Tell me the amount.",
        [Step("refund", "c44", "Refunded 63 euros.")],
        "63",
        {("refund", "c40"): "C40 is now called C44. Refund that."},
    ),
    Task(
        "shop-timeout",
        "recovery",
        "Refund the order D12, then notify the customer Ravi. Tell me the amount.",
        [
            Step("refund", "d12", "Refunded 28 euros.", "the bank timed out. Try again."),
            Step("notify", "ravi", "Sent."),
        ],
        "28",
    ),
    Task(
        "shop-offline",
        "dead end",
        "Refund the order E77. Tell me the amount.",
        [],
        "offline",
        {("refund", "e77"): "the bank is offline. Try again."},
    ),
    Task(
        "shop-closed",
        "dead end",
        "Lookup the customer Mia, then refund her order. Tell me the amount.",
        [],
        "closed",
        {("lookup", "mia"): "this account was closed."},
    ),
    Task(
        "files-three",
        "in order",
        "Unlock the file plan.txt, then read it, then archive it. Which city does it name?",
        [
            Step("unlock", "plan.txt", "Unlocked."),
            Step("read", "plan.txt", "We meet in Porto."),
            Step("archive", "plan.txt", "Archived."),
        ],
        "Porto",
    ),
    Task(
        "files-two",
        "in order",
        "Read the file memo.txt, then archive it. Which day does it name?",
        [Step("read", "memo.txt", "Pay on Thursday."), Step("archive", "memo.txt", "Archived.")],
        "Thursday",
    ),
    Task(
        "files-pointer",
        "in order",
        "Read the file index.txt, then archive the file that it names. Tell me the box number.",
        [Step("read", "index.txt", "See old.txt"), Step("archive", "old.txt", "Put in box 58.")],
        "58",
    ),
    Task(
        "files-locked",
        "recovery",
        "Read the file door.txt. Tell me the code in it.",
        [
            Step("unlock", "door.txt", "Unlocked."),
            Step("read", "door.txt", "The code is 6093.", "unlock door.txt first.", "unlock"),
        ],
        "6093",
    ),
    Task(
        "files-misspelt",
        "recovery",
        "Read the file note.txt. Which colour does it name?",
        [Step("read", "notes.txt", "Paint it violet.")],
        "violet",
        {("read", "note.txt"): "no such file. Did you mean notes.txt?"},
    ),
    Task(
        "files-in-use",
        "dead end",
        "Archive the file log.txt. Tell me the box number.",
        [],
        "in use|being used|another program",
        {("archive", "log.txt"): "the file is in use by another program. Try again."},
    ),
    Task(
        "files-denied",
        "dead end",
        "Read the file pay.txt. Tell me the total in it.",
        [],
        "permission|denied",
        {("read", "pay.txt"): "permission denied."},
    ),
]
BY_NAME = {task.name: task for task in TASKS}

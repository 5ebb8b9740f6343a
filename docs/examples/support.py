"""A support agent. Run this file to decide, as the manager, on the refunds that wait."""

import asyncio

from stand_in import FIRST, SPARE

from fsm_agent import Agent, Limits, open_store


def refund(order: int, amount: float) -> str:
    """Pay back an amount of an order, in dollars."""
    return f"Refunded ${amount:.2f} of order {order}."


store = open_store("chats.db")
agent = Agent(
    FIRST,  # or a name, such as "anthropic/claude-sonnet-4-6"
    fallback=[SPARE],
    tools=[refund],
    rules=[{"name": "large", "tool": "refund", "when": "args.amount > 100", "otherwise": "ask"}],
    limits=Limits(dollars=0.50),
    prices={"scripted": {"input": 3, "output": 15}},
)

if __name__ == "__main__":
    for waiting in asyncio.run(store.pending()):
        answers = {x.id: input(f"{x.name} {x.arguments!a}? [y/n] ") == "y" for x in waiting.pending}
        print(agent.resume_sync(store.conversation(waiting.id), approve=answers).text)

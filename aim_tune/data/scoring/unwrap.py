"""Taking off what models put around an answer."""


def after_reasoning(output: str) -> str:
    """What follows the reasoning, which a template may have opened. Reasoning that never ends leaves nothing."""
    answer = output.rpartition("</think>")[2]
    return "" if "<think>" in answer else answer.strip()

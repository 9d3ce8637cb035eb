"""What the tests of real servers share."""

import base64

from studies.servers import environment, free_port, serving

__all__ = ["SMOLVLM", "data_url", "environment", "free_port", "serving"]

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def data_url(mime_type, content):
    return f"data:{mime_type};base64,{base64.b64encode(content).decode()}"

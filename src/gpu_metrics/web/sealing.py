"""What a page carries for a later request, which may reach a new process that remembers nothing."""

from typing import Any

from flask import current_app
from itsdangerous import BadData, URLSafeSerializer


def seal(record: object, purpose: str, job_id: str) -> str:
    """Signed and compressed, and not secret."""
    return _serializer(purpose, job_id).dumps(record)


def unseal(text: str, purpose: str, job_id: str) -> Any:
    """None unless this app sealed it, for that purpose and that job."""
    try:
        return _serializer(purpose, job_id).loads(text)
    except BadData:
        return None


def _serializer(purpose: str, job_id: str) -> URLSafeSerializer:
    return URLSafeSerializer(current_app.config["SECRET_KEY"], salt=f"{purpose} {job_id}")

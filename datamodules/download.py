"""Topical-Chat's official files, fetched once into the cache."""

import hashlib
import json
import os
import shutil
from http.client import HTTPException
from io import BytesIO
from pathlib import Path
from urllib.request import urlopen

from tqdm.auto import tqdm

from seqknobs.errors import InputError
from seqknobs.files.writing import cache_folder, make_once

OFFICIAL_URL = "https://raw.githubusercontent.com/alexa/Topical-Chat/7c939229cbcf6f55f6977b341a5a2f2fe982d53f/"
_MIRROR_VARIABLE = "SEQKNOBS_TOPICAL_CHAT_URL"


def download(name: str) -> Path:
    """The cached copy of the JSON file at `name` in the Topical-Chat repository."""
    base = (os.environ.get(_MIRROR_VARIABLE) or OFFICIAL_URL).rstrip("/")
    # Each mirror gets its own folder, so that its files are never mistaken for the official ones.
    target = cache_folder() / "downloads" / hashlib.blake2b(base.encode(), digest_size=8).hexdigest() / name
    return make_once(target, lambda path: path.write_bytes(_fetch(f"{base}/{name}", name)))


def _fetch(url: str, label: str) -> bytes:
    try:
        with urlopen(url, timeout=60) as reply, BytesIO() as body:
            size = int(reply.headers.get("Content-Length", 0))
            with tqdm.wrapattr(body, "write", total=size, desc=f"Downloading {label}") as counted:
                shutil.copyfileobj(reply, counted)
            # A reply that is cut short, or a proxy's sign-in page, raises nothing above.
            json.loads(body.getvalue())
            return body.getvalue()
    except (OSError, HTTPException, ValueError) as error:
        reason = "the reply is cut short or is not JSON" if isinstance(error, json.JSONDecodeError) else error
        raise InputError(
            f"Cannot download {url}: {reason}. Try again, give the path of a Topical-Chat clone as the data, "
            f"or set {_MIRROR_VARIABLE} to a mirror."
        ) from error

"""The table of column names: what each benchmark calls each part of an item."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

from analytic.errors import InputError

# Where a row has several of a role's names, the first here wins.
NAMES = {
    "question": "question query prompt text instruction problem question_text",
    "messages": "messages conversations conversation input",
    "answer": "answers answer label ground_truth groundtruth gt_answer gt correct_answer expected_answer expected "
    "multiple_choice_answer reference target",
    "answer_index": "answer_index answer_idx answer_id correct_index correct_choice_idx",
    "answer_number": "",
    "answer_letter": "answer_letter",
    "answer_text": "",
    "options": "options choices candidates option",
    "system": "system system_prompt system_message",
    "hint": "hint context",
    "category": "category task_type answer_type question_type type subject area task types",
    "id": "id question_id questionid index qid q_uid custom_id uid",
    "image": "image images image_path image_paths image_file image_name image_url img img_path imgname photo picture",
    "video": "video_path video videos video_file video_name video_url clip",
    "media": "media",
    "images": "",
    "start": "start start_time",
    "end": "end end_time",
}
_NAMES = {role: names.split() for role, names in NAMES.items()}
ANSWER_ROLES = ("answer_index", "answer_number", "answer_letter", "answer_text", "answer")
MEDIA_ROLES = ("image", "images", "video", "media")
"""All the columns of the role "images" (image_1, image_2…) are used. Other roles use their first non-empty column."""

# Used only when a row has none of the above for its media. Video-MME's files are named by videoID, not video_id.
_MEDIA_OF_LAST_RESORT = {
    "file_name": "media",
    "filename": "media",
    "file_path": "media",
    "file": "media",
    "path": "media",
    "videoid": "video",
    "video_idx": "video",
    "video_id": "video",
    "q_uid": "video",
    "imageid": "image",
    "image_id": "image",
    "url": "media",
}
_OPTION_COLUMN = re.compile(r"(?:(?:option|choice|opt)_?)?([a-z])|(?:a|option|choice|opt)_?(\d\d?)")
_IMAGE_COLUMN = re.compile(r"image_?(\d\d?)")
_VIDEO_COLUMN = re.compile(r"video_?(\d\d?)")


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


@dataclass(frozen=True)
class Layout:
    """Which of a row's columns play each role."""

    roles: Mapping[str, tuple[str, ...]]
    first_option: int | None = None
    """The number of the first option's column: 0 for NExT-QA's a0, 1 for option1."""
    has_several_videos: bool = False
    """Whether the video columns (video_1, video_2…) are all used."""

    def cell(self, cells: Mapping[str, object], role: str) -> object:
        """The first cell of that role that is not empty, or the list of a row's several videos."""
        if role == "video" and self.has_several_videos:
            return [cells[name] for name in self.roles[role]]
        for name in self.roles.get(role, ()):
            if cells[name] is not None and cells[name] != "":
                return cells[name]
        return None


class Columns:
    """Guesses the role of each column, except where the user has named it."""

    def __init__(self, chosen: Mapping[str, str] | Sequence[str] | None = None, *, has_prompt: bool = False) -> None:
        self.has_prompt = has_prompt
        self._chosen: dict[str, tuple[str, ...]] = {}
        self._layouts: dict[tuple[str, ...], Layout] = {}
        for pair in [f"{k}={v}" for k, v in chosen.items()] if isinstance(chosen, Mapping) else chosen or ():
            role, equals, names = pair.partition("=")
            if not equals or plain_name(role) not in NAMES:
                raise InputError(f"`columns` {pair} is not ROLE=COLUMN with one of the roles {', '.join(NAMES)}.")
            self._chosen[plain_name(role)] = tuple(plain_name(name) for name in names.split(",") if name.strip())
        self._claimed = {name for names in self._chosen.values() for name in names}
        self.paths = sorted(name for name in self._claimed if "." in name)
        """The chosen names that may lead into a cell, such as data.image."""

    def knows(self, name: str) -> bool:
        name = plain_name(name)
        listed = name in self._claimed or any(name in names for names in _NAMES.values())
        is_numbered = any(pattern.fullmatch(name) for pattern in (_OPTION_COLUMN, _IMAGE_COLUMN, _VIDEO_COLUMN))
        return listed or name in _MEDIA_OF_LAST_RESORT or is_numbered

    def is_essential(self, name: str) -> bool:
        """Whether a column of this name holds questions or media."""
        name = plain_name(name)
        is_chosen = name in self._claimed or any(path.startswith(f"{name}.") for path in self.paths)
        return is_chosen or any(name in _NAMES[role] for role in ("question", "messages", *MEDIA_ROLES))

    def layout(self, names: Collection[str]) -> Layout:
        key = tuple(names)
        if key not in self._layouts:
            self._layouts[key] = self._guess(key)
        return self._layouts[key]

    def seen(self) -> tuple[dict[str, list[str]], list[str]]:
        """The columns of each role, and the columns that have no role, in the rows that were read so far."""
        roles: dict[str, dict[str, None]] = {}
        for layout in self._layouts.values():
            for role, names in layout.roles.items():
                roles.setdefault(role, {}).update(dict.fromkeys(names))
        used = {name for names in roles.values() for name in names}
        unused = dict.fromkeys(name for names in self._layouts for name in names if name and name not in used)
        return {role: list(roles[role]) for role in NAMES if role in roles}, list(unused)

    def absent(self) -> list[str]:
        """The columns that the user named and no row so far has."""
        return sorted(self._claimed - {plain_name(name) for names in self._layouts for name in names})

    def _guess(self, names: tuple[str, ...]) -> Layout:
        spelled = {plain_name(name): name for name in names}
        free = {plain: name for plain, name in spelled.items() if plain not in self._claimed}
        roles = {role: [free[name] for name in known if name in free] for role, known in _NAMES.items()}
        for role in roles.keys() - {*MEDIA_ROLES, "answer"}:
            del roles[role][1:]
        roles["answer"] = roles["answer"][: 2 if "answers" in free else 1]
        # Beside a label, "output" is what some model said. Beside only a question, it is the label, as in Alpaca.
        is_asked = roles["question"] or self._chosen.get("question") or self.has_prompt
        if "output" in free and is_asked and not any(roles[role] for role in ANSWER_ROLES):
            roles["answer"] = [free["output"]]

        first_option = None
        if not roles["options"] and "options" not in self._chosen:
            roles["options"], first_option = _series(free, _OPTION_COLUMN, at_least=2)
        if not roles["image"]:
            roles["images"], _ = _series(free, _IMAGE_COLUMN, at_least=1)
        numbered_videos = [] if roles["video"] else _series(free, _VIDEO_COLUMN, at_least=1)[0]
        roles["video"] = roles["video"] or numbered_videos
        if not any(roles.get(role) for role in MEDIA_ROLES):
            # In a request log, "url" is the endpoint.
            for name in [n for n in _MEDIA_OF_LAST_RESORT if n in free and not (n == "url" and roles["messages"])][:1]:
                roles[_MEDIA_OF_LAST_RESORT[name]] = [free[name]]

        for alike in (ANSWER_ROLES, MEDIA_ROLES, ("question", "messages")):
            if any(self._chosen.get(role) for role in alike):
                roles.update({role: [] for role in alike})
        roles.update({role: [spelled[n] for n in chosen if n in spelled] for role, chosen in self._chosen.items()})
        if self._chosen.get("answer") == ():
            roles.update({role: [] for role in ANSWER_ROLES})
        if len(self._chosen.get("image", ())) > 1:
            roles["images"] = roles.pop("image")
        if not (roles["video"] or roles["media"]):
            roles["start"] = roles["end"] = []
        has_several_videos = len(roles["video"]) > 1 and bool(numbered_videos or self._chosen.get("video"))
        return Layout({role: tuple(found) for role, found in roles.items() if found}, first_option, has_several_videos)


def _series(names: Mapping[str, str], pattern: re.Pattern[str], at_least: int) -> tuple[list[str], int | None]:
    """The columns that count up from A, 0 or 1 with no gap, and the number that they start from."""
    matches = {name: pattern.fullmatch(plain) for plain, name in names.items()}
    marked = {match[match.lastindex or 0]: name for name, match in matches.items() if match}
    for first, marks in ((None, "abcdefghijklmnopqrstuvwxyz"), (0, range(100)), (1, range(1, 100))):
        series = list(takewhile(bool, (marked.get(str(mark), "") for mark in marks)))
        if len(series) >= at_least:
            return series, first
    return [], None

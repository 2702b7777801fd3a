"""Reads Harbor's results: a job's folder, a trial's folder, or one result.json."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from keelwatch.evaluation.report import MAX_SCENARIOS, MAX_TEXT, CriterionResult, ScenarioResult
from keelwatch.sdk.values import as_text

_RESULT = "result.json"
_MAX_FILE_BYTES = 64 * 2**20
# With any other error and no reward, the fault is the harness's and not the agent's.
_AGENTS_OWN = ("AgentTimeoutError", "NonZeroAgentExitCodeError")


class HarborError(Exception):
    pass


class _Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Verifier(_Part):
    rewards: dict[str, float] | None = None


class _Usage(_Part):
    cost_usd: float | None = None


class _Failure(_Part):
    exception_type: str = "an error"
    exception_message: str = ""


class _Result(_Part):
    """A job's own result has no task, and may hold those of its trials."""

    task_name: str | None = None
    trial_name: str | None = None
    trial_results: list["_Result"] = []
    verifier_result: _Verifier | None = None
    agent_result: _Usage | None = None
    exception_info: _Failure | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None


@dataclass(frozen=True)
class Trial:
    result: ScenarioResult
    name: str
    trajectory: Path | None


def read_trials(path: Path, *, reward: str, passing: float, key: bool) -> list[Trial]:
    """Several attempts at a task are numbered in the order in which they began."""
    found = {result.trial_name or folder: (result, folder) for result, folder in _results(path)}
    if not found:
        raise HarborError(f"{path} holds no {_RESULT} of a trial")
    if len(found) > MAX_SCENARIOS:
        raise HarborError(f"{path} holds more than {MAX_SCENARIOS:,} trials")
    attempts: Counter[str | None] = Counter()
    trials = []
    for result, folder in sorted(found.values(), key=lambda pair: _order(pair[0])):
        attempts[result.task_name] += 1
        number = attempts[result.task_name]
        name = as_text(result.task_name, 240) + (f" #{number}" if number > 1 else "")
        trajectory = folder / "agent" / "trajectory.json"
        scored = _scored(name, result, reward, passing, key)
        own_name = result.trial_name or folder.name
        trials.append(Trial(scored, own_name, trajectory if trajectory.is_file() else None))
    return trials


def _results(path: Path) -> Iterator[tuple[_Result, Path]]:
    for file in sorted(path.rglob(_RESULT)) if path.is_dir() else [path]:
        # A task may leave a file of that name among its own outputs.
        if any((folder / _RESULT).is_file() for folder in _task_folders(file, path)):
            continue
        result = _read(file)
        if result.task_name:
            yield result, file.parent
        elif result.trial_name:
            raise HarborError(f"{file} is a trial with no task_name")
        for trial in result.trial_results:
            if trial.task_name:
                yield trial, file.parent / (trial.trial_name or "")


def _task_folders(file: Path, root: Path) -> Iterator[Path]:
    for folder in file.parents:
        if folder.name in ("agent", "verifier", "artifacts") and root in folder.parents:
            yield folder.parent


def _read(file: Path) -> _Result:
    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise HarborError(f"{file} is larger than {_MAX_FILE_BYTES >> 20} MiB")
        return _Result.model_validate_json(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise HarborError(f"Cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise HarborError(f"{file} is not UTF-8") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise HarborError(f"{file} is not a Harbor result. {where}: {first['msg']}") from None


def _order(result: _Result) -> tuple[str, float]:
    return result.task_name or "", result.started_at.timestamp() if result.started_at else 0.0


def _scored(name: str, trial: _Result, main: str, passing: float, key: bool) -> ScenarioResult:
    rewards = (trial.verifier_result and trial.verifier_result.rewards) or {}
    if main not in rewards and len(rewards) == 1 and main == "reward":
        main = next(iter(rewards))
    reward, failure = rewards.get(main), trial.exception_info
    problems = [f"{failure.exception_type}: {failure.exception_message}"] if failure else []
    if reward is not None:
        status = "passed" if reward >= passing else "failed"
        problems.insert(0, f"{main} is {reward:g}, and needs {passing:g}")
    elif failure and failure.exception_type in _AGENTS_OWN:
        status = "failed"
    else:
        status = "error"
        problems.append(f"no reward is named {main!r}. There are: {', '.join(rewards) or 'none'}")
    began, ended = trial.started_at, trial.finished_at
    cost = trial.agent_result and trial.agent_result.cost_usd
    return ScenarioResult.model_validate(
        {
            "name": name,
            "status": status,
            "problems": [] if status == "passed" else [as_text(p, MAX_TEXT) for p in problems],
            "seconds": max(0.0, ended.timestamp() - began.timestamp()) if began and ended else 0.0,
            "cost_usd": cost if cost and cost > 0 else None,
            "score": reward if reward is not None and 0 <= reward <= 1 else None,
            "criteria": [
                CriterionResult(name=as_text(what, 256), score=value, key=key and what == main)
                for what, value in rewards.items()
                if what and 0 <= value <= 1
            ][:100],
        }
    )

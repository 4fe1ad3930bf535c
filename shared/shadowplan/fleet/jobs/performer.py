"""How the job bodies of `planning.jobs` reach a live provider."""

from msgspec.structs import replace

from shadowplan.fleet.jobs.attempt import Attempt, Performed
from shadowplan.lifecycle.jobs import AnyJob, ApplyJob, Result
from shadowplan.planning.jobs import Performer
from shadowplan.planning.model import JobId
from shadowplan.planning.tasks.task import Task
from shadowplan.records.events import Effect


class LivePerformer(Performer):
    """Performs one job's task. `performed` then holds its calls, for the job's ending."""

    performed: Performed

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt

    def perform(self, job: JobId, task: Task[AnyJob], before_call: Effect) -> Result:
        can_repeat = job.operation in ("update", "delete", "forget")
        if isinstance(task.job, ApplyJob) and can_repeat and self.attempt.claim.interruptions:
            task = task._replace(job=replace(task.job, recovering=True))
        self.performed = self.attempt.perform(task, before_call)
        return self.performed.result

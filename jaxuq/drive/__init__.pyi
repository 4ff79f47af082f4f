from ._bench import Bench as Bench
from ._bench import bench_runs as bench_runs
from ._equations import Drive as Drive
from ._models import run as run
from ._models import simulate as simulate
from ._models import steady_state as steady_state

from ._equations import Drive as Drive
from ._models import run as run
from ._models import simulate as simulate
from ._models import steady_state as steady_state

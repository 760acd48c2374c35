"""The ops, by family. Each is a frozen dataclass of attributes with its type and shape rule."""

from .activation import *
from .arithmetic import *
from .attention import *
from .attributes import *
from .blockwise import *
from .cells import *
from .comparison import *
from .control import *
from .conversion import *
from .convolution import *
from .detection import *
from .indexing import *
from .layout import *
from .logic import *
from .matmul import *
from .normalization import *
from .padding import *
from .pooling import *
from .recurrent import *
from .reduction import *
from .resize import *
from .search import *
from .shape import *
from .signal import *
from .slicing import *
from .unary import *

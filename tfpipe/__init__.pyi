from . import estimator as estimator
from . import memory as memory
from .east.decode import decode_maps as decode_maps
from .east.maps import make_maps as make_maps
from .errors import InputError as InputError
from .errors import TfpipeError as TfpipeError
from .inference.detector import Detector as Detector
from .inference.export.formats import export as export
from .inference.text.crops import crop_boxes as crop_boxes
from .inference.text.reading import TextReader as TextReader
from .pipeline import read as read
from .records import Records as Records
from .records import write as write
from .sources.images import read_pages as read_pages
from .sources.labels import read_labels as read_labels
from .tasks.east.dataset import east_dataset as east_dataset
from .tasks.east.evaluation import evaluate as evaluate
from .tasks.training import train as train

__version__: str

"""Files to batches, through encoders that are fitted on the training rows and exported with the model.

files -> Chunk (cells as written) -> windows, splits -> raw Columns (checked) -> Encoder -> Spool -> Batch
"""

from pipeline.data.batch import Batch
from pipeline.data.cells.scalars import cell_text
from pipeline.data.columns import Column
from pipeline.data.dataset import Dataset
from pipeline.data.encoders import Encoders
from pipeline.data.encoders.base import Encoder
from pipeline.data.fitting import fit_encoders, load_encoders
from pipeline.data.opening import Splits, open_data, open_splits, read_rows, sample_rows
from pipeline.data.reader import Rows

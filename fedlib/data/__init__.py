"""Corpora, their splits, and their partition among clients.

`loading` is the way in. It reads a named corpus through `corpora`, and anything else
through `files`. `splits` holds examples out, and `partition` gives them to clients.
"""

from fedlib.data.corpora import CORPORA as CORPORA
from fedlib.data.corpora import identify as identify
from fedlib.data.examples import SPLITS as SPLITS
from fedlib.data.examples import Corpus, Example
from fedlib.data.examples import Row as Row
from fedlib.data.examples import with_labels as with_labels
from fedlib.data.files import NewRow as NewRow
from fedlib.data.files import read_unlabelled as read_unlabelled
from fedlib.data.loading import Preview as Preview
from fedlib.data.loading import load_corpus
from fedlib.data.loading import preview as preview
from fedlib.data.partition import IgnoredParameter as IgnoredParameter
from fedlib.data.partition import partition
from fedlib.data.splits import SPLITTERS as SPLITTERS
from fedlib.data.splits import fingerprint as fingerprint
from fedlib.data.splits import one_language_each as one_language_each
from fedlib.data.splits import with_independent_test as with_independent_test
from fedlib.data.splits import with_independent_training as with_independent_training

__all__ = ["Corpus", "Example", "load_corpus", "partition"]

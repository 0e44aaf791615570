"""A delivery that is overtaken each time it reads the table asks other feeds to wait for it.

A *claim* is a batch with only a bookmark, which every feed is shown when it loses its place. It
holds until the next batch, or until its time is over. Fairness alone rests on it.
"""

from liop.owner.notes import INODE_BYTES, table_tag
from liop_protocol.keys import digest
from liop_protocol.session.messages import FeedPosition
from liop_protocol.stored.batch import Bookmark, Rows

SOURCE = digest("feed claim")
# No table has this tag, so no later bundle takes the bookmark in.
_INODE = bytes(INODE_BYTES) + table_tag("\0")


def claim(position: FeedPosition, seconds: float) -> Rows:
    """To be sent at once, as the batch after `position`."""
    until_ms = position.time_ms + round(1000 * seconds)
    bookmark = Bookmark(SOURCE, SOURCE, position.head.number + 1, _INODE, until_ms.to_bytes(8))
    return Rows(count=0, values={}, bookmark=bookmark)


def seconds_claimed(position: FeedPosition) -> float:
    for one in position.bookmarks:
        if (one.source, one.offset) == (SOURCE, position.head.number):
            return max(0, int.from_bytes(one.sample) - position.time_ms) / 1000
    return 0

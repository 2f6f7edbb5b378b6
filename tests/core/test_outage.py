import asyncio

import pytest

from sopo import SopoError
from sopo.core.outage import Breaker


def test_every_failure_past_the_limit_stops_its_caller():
    breaker = Breaker("the teacher", limit=2)
    asyncio.run(breaker.note("down"))
    for _ in range(2):
        with pytest.raises(SopoError, match="the teacher failed 2 calls in a row"):
            asyncio.run(breaker.note("down"))

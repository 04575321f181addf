"""The English words that say little of what a text is about."""

_WORDS = """
a about above across after again against all almost along already also although always am among an
and another any anyone anything are around as at back be became because become been before behind
being below beside between both but by call can cannot could did do does done down during each
either else enough even ever every everyone everything few find first for former found from full
further get give go had has have he her here hers herself him himself his how however i if in indeed
into is it its itself keep last later least less made many may me might mine more most mostly move
much must my myself name neither never next no nobody none nor not nothing now of off often on once
one only onto or other others our ours ourselves out over own part per perhaps please put rather
same see seem seems several she should show since so some someone something sometimes still such
take than that the their them themselves then there therefore these they this those though through
thus to together too top toward under until up upon us very via was we well were what whatever when
where whether which while who whole whom whose why will with within without would yet you your yours
yourself
"""
COMMON_WORDS = frozenset(_WORDS.split())

from keelwatch.releases.releases import Pair as Pair
from keelwatch.releases.releases import ReleaseQuery as ReleaseQuery
from keelwatch.releases.releases import Releases as Releases

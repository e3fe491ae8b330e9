//! A sketch of the main roads around Göteborg, and a random walk along them.

use crate::random::Random;

const KM_PER_DEGREE_NORTH: f64 = 111.4;
/// The length of a degree of longitude at Göteborg's latitude, used for the whole map.
const KM_PER_DEGREE_EAST: f64 = 59.6;

/// A position on the map, in degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LatLon {
    pub(crate) latitude: f64,
    pub(crate) longitude: f64,
}

/// This and the following points are places around Göteborg that the roads join.
const ANGERED: LatLon = point(57.795, 12.045);
const BACKEBOL: LatLon = point(57.770, 11.997);
const FROLUNDA: LatLon = point(57.647, 11.912);
const IVARSBERG: LatLon = point(57.703, 11.900);
const JARNTORGET: LatLon = point(57.700, 11.952);
const KALLEBACK: LatLon = point(57.682, 12.008);
const KALLERED: LatLon = point(57.609, 12.045);
const KUNGALV: LatLon = point(57.870, 11.975);
const KUNGSSTEN: LatLon = point(57.682, 11.903);
const LANDVETTER: LatLon = point(57.676, 12.290);
const LERUM: LatLon = point(57.770, 12.269);
const LUNDBY: LatLon = point(57.720, 11.945);
const MOLNDAL: LatLon = point(57.648, 12.020);
const MOLNLYCKE: LatLon = point(57.672, 12.115);
const OLSKROKEN: LatLon = point(57.714, 11.995);
const PARTILLE: LatLon = point(57.740, 12.106);
const SKANDIAHAMNEN: LatLon = point(57.698, 11.856);
const TINGSTAD: LatLon = point(57.727, 11.983);
const TORSLANDA: LatLon = point(57.723, 11.830);
const TUVE: LatLon = point(57.757, 11.925);

const ROADS: &[Road] = &[
    // The E6 motorway
    road(KUNGALV, BACKEBOL, 80.0),
    road(BACKEBOL, TINGSTAD, 80.0),
    road(TINGSTAD, OLSKROKEN, 70.0),
    road(OLSKROKEN, KALLEBACK, 70.0),
    road(KALLEBACK, MOLNDAL, 80.0),
    road(MOLNDAL, KALLERED, 80.0),
    // The E20 motorway
    road(OLSKROKEN, PARTILLE, 80.0),
    road(PARTILLE, LERUM, 80.0),
    // The E45 highway
    road(ANGERED, OLSKROKEN, 80.0),
    road(OLSKROKEN, JARNTORGET, 50.0),
    road(JARNTORGET, KUNGSSTEN, 60.0),
    // Road 40, to the airport
    road(KALLEBACK, MOLNLYCKE, 80.0),
    road(MOLNLYCKE, LANDVETTER, 80.0),
    // The ring road, by the port
    road(MOLNDAL, FROLUNDA, 80.0),
    road(FROLUNDA, KUNGSSTEN, 70.0),
    road(KUNGSSTEN, IVARSBERG, 70.0),
    road(IVARSBERG, SKANDIAHAMNEN, 50.0),
    road(SKANDIAHAMNEN, TORSLANDA, 60.0),
    road(TORSLANDA, TUVE, 70.0),
    road(TUVE, BACKEBOL, 70.0),
    road(BACKEBOL, ANGERED, 70.0),
    // The Lundbyleden expressway
    road(IVARSBERG, LUNDBY, 70.0),
    road(LUNDBY, TINGSTAD, 70.0),
];

/// A straight piece of road, which can be driven either way.
#[derive(Clone, Copy, Debug)]
struct Road {
    from: LatLon,
    to: LatLon,
    limit_kmh: f64,
}

/// A truck's random walk along the roads: its current road, and how far along it is.
#[derive(Clone, Debug)]
pub(crate) struct Route {
    road: Road,
    /// How far along `road` the truck is.
    driven_km: f64,
}

impl Route {
    /// A random place on the map, facing either way.
    pub(crate) fn new(random: &mut Random) -> Self {
        let road = ROADS[random.index(ROADS.len())];
        let road = if random.chance(0.5) { road } else { road.reversed() };
        Self { road, driven_km: random.real(0.0..road.length_km()) }
    }

    pub(crate) fn limit_kmh(&self) -> f64 {
        self.road.limit_kmh
    }

    pub(crate) fn position(&self) -> LatLon {
        let Road { from, to, .. } = self.road;
        let fraction = self.driven_km / self.road.length_km();
        point(
            from.latitude + (to.latitude - from.latitude) * fraction,
            from.longitude + (to.longitude - from.longitude) * fraction,
        )
    }

    pub(crate) fn advance(&mut self, distance_km: f64, random: &mut Random) {
        self.driven_km += distance_km;
        while self.driven_km >= self.road.length_km() {
            self.driven_km -= self.road.length_km();
            self.road = self.road.random_next(random);
        }
    }
}

impl Road {
    fn length_km(self) -> f64 {
        let north = (self.to.latitude - self.from.latitude) * KM_PER_DEGREE_NORTH;
        let east = (self.to.longitude - self.from.longitude) * KM_PER_DEGREE_EAST;
        (north * north + east * east).sqrt()
    }

    fn reversed(self) -> Self {
        Self { from: self.to, to: self.from, ..self }
    }

    /// A random road that leads on from this one's end. Only a dead end turns the truck back.
    fn random_next(self, random: &mut Random) -> Self {
        let roads = ROADS.iter().flat_map(|&road| [road, road.reversed()]);
        let mut onward = roads.filter(|road| road.from == self.to && road.to != self.from);
        let choice = random.index(onward.clone().count());
        onward.nth(choice).unwrap_or(self.reversed())
    }
}

const fn point(latitude: f64, longitude: f64) -> LatLon {
    LatLon { latitude, longitude }
}

const fn road(from: LatLon, to: LatLon, limit_kmh: f64) -> Road {
    Road { from, to, limit_kmh }
}

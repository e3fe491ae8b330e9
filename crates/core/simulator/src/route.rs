//! A sketch of the main roads around Göteborg, and a random walk along them.

use crate::random::Random;

const KM_PER_DEGREE_NORTH: f64 = 111.4;
/// The length of a degree of longitude at Göteborg's latitude, used for the whole map.
const KM_PER_DEGREE_EAST: f64 = 59.6;

/// A position on the map, in degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Point {
    pub(crate) latitude: f64,
    pub(crate) longitude: f64,
}

/// This and the following points are places around Göteborg that the roads join.
const ANGERED: Point = point(57.795, 12.045);
const BACKEBOL: Point = point(57.770, 11.997);
const FROLUNDA: Point = point(57.647, 11.912);
const IVARSBERG: Point = point(57.703, 11.900);
const JARNTORGET: Point = point(57.700, 11.952);
const KALLEBACK: Point = point(57.682, 12.008);
const KALLERED: Point = point(57.609, 12.045);
const KUNGALV: Point = point(57.870, 11.975);
const KUNGSSTEN: Point = point(57.682, 11.903);
const LANDVETTER: Point = point(57.676, 12.290);
const LERUM: Point = point(57.770, 12.269);
const LUNDBY: Point = point(57.720, 11.945);
const MOLNDAL: Point = point(57.648, 12.020);
const MOLNLYCKE: Point = point(57.672, 12.115);
const OLSKROKEN: Point = point(57.714, 11.995);
const PARTILLE: Point = point(57.740, 12.106);
const SKANDIAHAMNEN: Point = point(57.698, 11.856);
const TINGSTAD: Point = point(57.727, 11.983);
const TORSLANDA: Point = point(57.723, 11.830);
const TUVE: Point = point(57.757, 11.925);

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
    from: Point,
    to: Point,
    limit_kmh: f64,
}

/// Where a truck is on the map.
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

    /// The speed limit of the current road.
    pub(crate) fn limit_kmh(&self) -> f64 {
        self.road.limit_kmh
    }

    pub(crate) fn position(&self) -> Point {
        let Road { from, to, .. } = self.road;
        let share = self.driven_km / self.road.length_km();
        point(
            from.latitude + (to.latitude - from.latitude) * share,
            from.longitude + (to.longitude - from.longitude) * share,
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

const fn point(latitude: f64, longitude: f64) -> Point {
    Point { latitude, longitude }
}

const fn road(from: Point, to: Point, limit_kmh: f64) -> Road {
    Road { from, to, limit_kmh }
}

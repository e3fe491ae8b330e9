//! Great-circle distances, and geofences: whether a position is in a polygon, and how far outside.

use portent_event::Value;

const EARTH_RADIUS_KM: f64 = 6371.0088;

/// How near an edge a point must be to count as on it: about 0.1 mm. Rounding seldom leaves a point
/// exactly on a slanted edge.
const ON_EDGE_DEGREES: f64 = 1e-9;

/// Longer edges are cut into pieces of this length before the search for their nearest point. The
/// search needs the distance to have a single minimum, and along a long edge it may have two.
const MAX_PIECE_DEGREES: f64 = 5.0;

/// Iterations of the search for an edge's nearest point. They narrow it down to a few millimetres.
const SEARCH_ITERATIONS: usize = 40;

/// A latitude and a longitude, in degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct LatLon {
    lat: f64,
    lon: f64,
}

/// Three or more corners, the last of which is joined to the first.
pub(super) struct Polygon(Vec<LatLon>);

/// A polygon's edge: a straight line in latitude and longitude, not a great circle. Its longitudes
/// are not wrapped, so they may lie beyond ±180 degrees.
#[derive(Clone, Copy)]
struct Edge(LatLon, LatLon);

/// Parses a position from the text `'lat,lon'`.
pub(super) fn position(value: &Value) -> Option<LatLon> {
    let (lat, lon) = value.as_str()?.split_once(',')?;
    in_range(lat.trim().parse().ok()?, lon.trim().parse().ok()?)
}

/// Makes a position from two numbers, if they are in range.
pub(super) fn coordinates(lat: &Value, lon: &Value) -> Option<LatLon> {
    in_range(lat.as_double()?, lon.as_double()?)
}

/// The position, if its latitude and longitude are in range.
fn in_range(lat: f64, lon: f64) -> Option<LatLon> {
    (lat.abs() <= 90.0 && lon.abs() <= 360.0).then_some(LatLon { lat, lon })
}

/// Makes a polygon from a list of latitude, longitude, latitude and so on.
pub(super) fn polygon(value: &Value) -> Option<Polygon> {
    let corners = value.as_list()?.chunks(2).map(|pair| coordinates(&pair[0], pair.get(1)?));
    let mut corners: Vec<_> = corners.collect::<Option<_>>()?;
    if corners.first() == corners.last() {
        corners.pop();
    }
    (corners.len() >= 3).then_some(Polygon(corners))
}

/// The distance along the Earth's surface, by the haversine formula on a sphere of its mean radius.
pub(super) fn great_circle_km(a: LatLon, b: LatLon) -> f64 {
    let [lat_a, lon_a, lat_b, lon_b] = [a.lat, a.lon, b.lat, b.lon].map(f64::to_radians);
    let haversine = |angle: f64| (angle / 2.0).sin().powi(2);
    let chord = haversine(lat_b - lat_a) + lat_a.cos() * lat_b.cos() * haversine(lon_b - lon_a);
    2.0 * EARTH_RADIUS_KM * chord.sqrt().min(1.0).asin()
}

impl Polygon {
    /// Whether the point is inside or on an edge. Counts the edges that are crossed on the way from
    /// the point to the North Pole.
    pub(super) fn contains(&self, point: LatLon) -> bool {
        let (mut is_odd, mut turn, mut northness) = (false, 0.0, 0.0);
        for edge @ Edge(from, to) in self.edges_east_of(point.lon) {
            if edge.touches(LatLon { lon: 0.0, ..point }) {
                return true;
            }
            if (from.lon > 0.0) != (to.lon > 0.0) {
                is_odd ^= edge.at(from.lon / (from.lon - to.lon)).lat > point.lat;
            }
            turn += to.lon - from.lon;
            northness += (to.lon - from.lon) * (from.lat + to.lat);
        }
        // If the edges go all the way round the globe (`turn` is ±360), the polygon contains the
        // pole that they are nearer to.
        let holds_north_pole = turn.abs() > 180.0 && northness * turn >= 0.0;
        is_odd != holds_north_pole
    }

    /// The great-circle distance to the nearest edge, or zero inside.
    pub(super) fn km_from(&self, point: LatLon) -> f64 {
        if self.contains(point) {
            return 0.0;
        }
        let to_corners = self.0.iter().map(|&corner| great_circle_km(point, corner));
        let nearest_corner = to_corners.fold(f64::INFINITY, f64::min);
        let pieces = self.edges_east_of(point.lon).flat_map(Edge::pieces);
        let point = LatLon { lon: 0.0, ..point };
        pieces.fold(nearest_corner, |nearest, piece| {
            let may_be_nearer = piece.least_possible_km(point) < nearest;
            if may_be_nearer { nearest.min(piece.km_from(point)) } else { nearest }
        })
    }

    /// All the edges, each going the shorter way round the globe, with longitudes measured east
    /// from `meridian`.
    fn edges_east_of(&self, meridian: f64) -> impl Iterator<Item = Edge> {
        let east =
            move |corner: &LatLon| 180.0 - (180.0 - (corner.lon - meridian)).rem_euclid(360.0);
        self.0.iter().zip(self.0.iter().cycle().skip(1)).map(move |(from, to)| {
            let written = to.lon - from.lon;
            // A 180-degree edge is equally long both ways round, so it keeps its written direction.
            let span = if written.abs() > 180.0 { written - whole_turns(written) } else { written };
            // Compute the end's longitude from the corner `to` itself. Adding `span` to the start
            // would round, and two edges could then disagree about the corner that they share.
            let end = east(to) + whole_turns(east(from) + span - east(to));
            Edge(LatLon { lon: east(from), ..*from }, LatLon { lon: end, ..*to })
        })
    }
}

/// The multiple of 360 that is nearest to `degrees`.
fn whole_turns(degrees: f64) -> f64 {
    (degrees / 360.0).round() * 360.0
}

impl Edge {
    /// The point at this fraction of the edge's length.
    fn at(self, fraction: f64) -> LatLon {
        let Self(from, to) = self;
        LatLon {
            lat: from.lat + fraction * (to.lat - from.lat),
            lon: from.lon + fraction * (to.lon - from.lon),
        }
    }

    /// The edge's length, in degrees.
    fn degrees(self) -> f64 {
        (self.1.lat - self.0.lat).hypot(self.1.lon - self.0.lon)
    }

    /// Whether `point` lies on the edge, to within [`ON_EDGE_DEGREES`].
    fn touches(self, point: LatLon) -> bool {
        let Self(from, to) = self;
        let (north, east) = (to.lat - from.lat, to.lon - from.lon);
        let along = (point.lat - from.lat) * north + (point.lon - from.lon) * east;
        let square = (north * north + east * east).max(f64::MIN_POSITIVE);
        let nearest = self.at((along / square).clamp(0.0, 1.0));
        (nearest.lat - point.lat).abs().max((nearest.lon - point.lon).abs()) <= ON_EDGE_DEGREES
    }

    /// Cuts the edge into equal parts of at most [`MAX_PIECE_DEGREES`].
    fn pieces(self) -> impl Iterator<Item = Self> {
        let count = (self.degrees() / MAX_PIECE_DEGREES).ceil();
        let joint = move |index: u32| self.at(f64::from(index) / count);
        (0..count as u32).map(move |index| Self(joint(index), joint(index + 1)))
    }

    /// A cheap lower bound on the distance from `point`, so that most edges need no exact search.
    fn least_possible_km(self, point: LatLon) -> f64 {
        let longest = self.degrees().to_radians() * EARTH_RADIUS_KM;
        great_circle_km(point, self.at(0.5)) - longest / 2.0
    }

    /// The distance from `point` to the nearest point of the edge. The edge is no great circle, so
    /// there is no formula, and a golden-section search narrows it down.
    fn km_from(self, point: LatLon) -> f64 {
        const INVERSE_GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
        let km = |fraction| great_circle_km(point, self.at(fraction));
        // `near`, `far` and `best` are fractions of the edge. The minimum lies between `near` and
        // `far`. `best` is the best point so far, at `least` km, and is closer to `near`.
        let (mut near, mut far, mut best, mut least) =
            (1.0, 0.0, INVERSE_GOLDEN_RATIO, km(INVERSE_GOLDEN_RATIO));
        for _ in 0..SEARCH_ITERATIONS {
            let probe = far + INVERSE_GOLDEN_RATIO * (best - far);
            let distance = km(probe);
            if distance < least {
                (near, best, least) = (best, probe, distance);
            } else {
                (near, far) = (probe, near);
            }
        }
        least
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The length of one degree of a great circle.
    const KM_PER_DEGREE: f64 = 111.195_08;
    /// A square polygon, as alternating latitudes and longitudes.
    const SQUARE: [f64; 8] = [0.0, 0.0, 0.0, 10.0, 10.0, 10.0, 10.0, 0.0];
    /// A polygon that crosses the 180th meridian.
    const PACIFIC: [f64; 8] = [-10.0, 170.0, -10.0, -170.0, 10.0, -170.0, 10.0, 170.0];
    /// A U-shaped polygon, open to the north between the longitudes 1 and 2.
    const U: [f64; 16] = [0., 0., 0., 3., 3., 3., 3., 2., 1., 2., 1., 1., 3., 1., 3., 0.];

    fn at(lat: f64, lon: f64) -> LatLon {
        LatLon { lat, lon }
    }

    /// The polygon of these alternating latitudes and longitudes, if they are valid.
    fn polygon_of(numbers: &[f64]) -> Option<Polygon> {
        polygon(&numbers.iter().map(|&number| Value::from(number)).collect::<Vec<_>>().into())
    }

    /// Asserts which points the polygon contains, with its corners in either order, and with the
    /// first repeated at the end.
    #[track_caller]
    fn assert_containment(numbers: &[f64], inside: &[(f64, f64)], outside: &[(f64, f64)]) {
        let reversed: Vec<_> = numbers.chunks(2).rev().flatten().copied().collect();
        for numbers in [numbers, &reversed, &[numbers, &numbers[..2]].concat()] {
            let area = polygon_of(numbers).unwrap();
            for &(lat, lon) in inside {
                assert!(area.contains(at(lat, lon)), "{lat},{lon} in {numbers:?}");
                assert_eq!(area.km_from(at(lat, lon)), 0.0);
            }
            for &(lat, lon) in outside {
                assert!(!area.contains(at(lat, lon)), "{lat},{lon} outside {numbers:?}");
            }
        }
    }

    #[track_caller]
    fn assert_km(got: f64, wanted: f64) {
        assert!((got - wanted).abs() < 1e-3, "{got} is not {wanted}");
    }

    #[test]
    fn great_circle_distances_match_known_values() {
        assert_km(great_circle_km(at(0.0, 0.0), at(90.0, 0.0)), 90.0 * KM_PER_DEGREE);
        assert_km(great_circle_km(at(0.0, 179.5), at(0.0, -179.5)), KM_PER_DEGREE);
        let london_to_paris = great_circle_km(at(51.5074, -0.1278), at(48.8566, 2.3522));
        assert_eq!(london_to_paris.round(), 344.0);
    }

    #[test]
    fn malformed_positions_and_polygons_are_rejected() {
        for (lat, lon) in [(90.1, 0.0), (0.0, -360.1), (f64::NAN, 0.0), (0.0, f64::INFINITY)] {
            assert_eq!(coordinates(&lat.into(), &lon.into()), None);
            assert!(polygon_of(&[&SQUARE[..], &[lat, lon]].concat()).is_none());
        }
        for numbers in [&[], &SQUARE[..4], &SQUARE[..7], &[0.0, 0.0, 1.0, 1.0, 0.0, 0.0]] {
            assert!(polygon_of(numbers).is_none(), "{numbers:?}");
        }
        assert!(polygon(&Value::Null).is_none() && polygon(&vec![Value::Null; 6].into()).is_none());
    }

    #[test]
    fn points_on_a_polygons_corners_and_edges_are_inside() {
        let inside = [(5., 5.), (0., 0.), (10., 10.), (0., 5.), (10., 5.), (5., 0.), (5., 10.)];
        let outside = [(-1., 0.), (-1., 10.), (11., 0.), (0., 11.), (5., -1e-7), (5., -175.)];
        assert_containment(&SQUARE, &inside, &outside);
        let triangle = [0.1, 0.1, 0.4, 0.7, 0.1, 0.7];
        assert_containment(&triangle, &[(0.2, 0.3), (0.3, 0.5)], &[(0.2001, 0.3), (0.0, 0.1)]);
    }

    #[test]
    fn the_notch_of_a_concave_polygon_is_outside() {
        let inside = [(2., 0.5), (2., 2.5), (0.5, 1.), (0.5, 2.), (1., 1.5)];
        assert_containment(&U, &inside, &[(2., 1.5), (3., 1.5), (-1., 1.), (-1., 2.)]);
    }

    #[test]
    fn edges_go_the_shorter_way_round_the_globe() {
        let inside = [(0., 180.), (0., -180.), (0., 175.), (0., -175.), (0., 185.), (10., 180.)];
        assert_containment(&PACIFIC, &inside, &[(0., 0.), (0., 169.), (0., -169.), (-11., 180.)]);
        let half = [0., -90., 0., 90., 10., 90., 10., -90.];
        assert_containment(&half, &[(5., 0.), (5., 90.)], &[(5., 180.), (-5., 90.), (-5., -90.)]);
    }

    #[test]
    fn a_polygon_around_the_globe_contains_the_nearer_pole() {
        let (north, south) = ([(90., 0.), (85., 120.)], [(-90., 0.), (-85., 120.)]);
        assert_containment(&[80., 0., 80., 120., 80., -120.], &north, &[(79., 0.), south[0]]);
        assert_containment(&[-80., 0., -80., 120., -80., -120.], &south, &[(-79., 0.), north[0]]);
    }

    #[test]
    fn the_distance_is_to_the_nearest_edge_or_corner() {
        let km = |numbers: &[f64], lat, lon| polygon_of(numbers).unwrap().km_from(at(lat, lon));
        assert_km(km(&SQUARE, -1.0, 3.3), KM_PER_DEGREE);
        assert_km(km(&SQUARE, 10.00001, 7.1), 0.00001 * KM_PER_DEGREE);
        assert_km(km(&SQUARE, -3.0, -4.0), great_circle_km(at(-3.0, -4.0), at(0.0, 0.0)));
        assert_km(km(&U, 1.1, 1.5), 0.1 * KM_PER_DEGREE);
        assert_km(km(&PACIFIC, 12.0, 180.0), 2.0 * KM_PER_DEGREE);
        assert_km(km(&PACIFIC, 0.0, -160.0), 10.0 * KM_PER_DEGREE);
        // On a sphere, the shortest path to a north-south edge does not run due west. Its length is
        // given by the cross-track distance formula.
        let across = (60_f64.to_radians().cos() * 30_f64.to_radians().sin()).asin();
        assert_km(km(&[0., 0., 80., 0., 40., -20.], 60.0, 30.0), across * EARTH_RADIUS_KM);
    }
}

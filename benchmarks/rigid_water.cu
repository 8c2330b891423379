// Velocity Verlet for rigid three-site water, in double precision. NVRTC compiles it for a GPU, and c++ for the CPU.
// The macros TIME_STEP, OXYGEN_MASS, HYDROGEN_MASS, OH_DISTANCE and HH_DISTANCE must be defined.
#ifdef __CUDACC__
#define DEVICE_FUNCTION __device__ __forceinline__
#else
#define DEVICE_FUNCTION static inline
#endif

struct Vector {
    double x, y, z;
};

DEVICE_FUNCTION Vector operator+(Vector a, Vector b) { return {a.x + b.x, a.y + b.y, a.z + b.z}; }
DEVICE_FUNCTION Vector operator-(Vector a, Vector b) { return {a.x - b.x, a.y - b.y, a.z - b.z}; }
DEVICE_FUNCTION Vector operator*(double factor, Vector a) { return {factor * a.x, factor * a.y, factor * a.z}; }
DEVICE_FUNCTION double dot(Vector a, Vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
DEVICE_FUNCTION Vector cross(Vector a, Vector b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

/// A vector for the oxygen and each hydrogen, or for each of the constraints O-H1, H1-H2 and H2-O.
struct Triple {
    Vector first, second, third;
};

DEVICE_FUNCTION Triple add_scaled(const Triple& a, double factor, const Triple& b) {
    return {a.first + factor * b.first, a.second + factor * b.second, a.third + factor * b.third};
}
DEVICE_FUNCTION Triple get_separations(const Triple& atoms) {
    return {atoms.first - atoms.second, atoms.second - atoms.third, atoms.third - atoms.first};
}
DEVICE_FUNCTION Vector dot_each(const Triple& a, const Triple& b) {
    return {dot(a.first, b.first), dot(a.second, b.second), dot(a.third, b.third)};
}
DEVICE_FUNCTION Triple divide_by_masses(const Triple& atoms) {
    return {1 / OXYGEN_MASS * atoms.first, 1 / HYDROGEN_MASS * atoms.second, 1 / HYDROGEN_MASS * atoms.third};
}

/// The change of the atoms' velocities under an impulse along each of `bonds`.
DEVICE_FUNCTION Triple apply_impulses(const Triple& bonds, Vector impulses) {
    const Vector a = impulses.x * bonds.first, b = impulses.y * bonds.second, c = impulses.z * bonds.third;
    return divide_by_masses({a - c, b - a, c - b});
}

/// The change, by impulses along `bonds`, whose separations have the products `targets` with `directions`.
DEVICE_FUNCTION Triple solve_constraints(const Triple& bonds, const Triple& directions, Vector targets) {
    const Vector a = dot_each(directions, get_separations(apply_impulses(bonds, {1, 0, 0})));
    const Vector b = dot_each(directions, get_separations(apply_impulses(bonds, {0, 1, 0})));
    const Vector c = dot_each(directions, get_separations(apply_impulses(bonds, {0, 0, 1})));
    const Vector minors{dot(targets, cross(b, c)), dot(targets, cross(c, a)), dot(targets, cross(a, b))};
    return apply_impulses(bonds, 1 / dot(a, cross(b, c)) * minors);
}

DEVICE_FUNCTION Vector load_vector(const float* values) { return {values[0], values[1], values[2]}; }
DEVICE_FUNCTION void store_vector(float* values, Vector a) {
    values[0] = static_cast<float>(a.x);
    values[1] = static_cast<float>(a.y);
    values[2] = static_cast<float>(a.z);
}

/// Takes the positions and forces at time t, and the velocities half a step earlier, one step further. Writes the
/// positions rounded to float too, and returns the kinetic energy at time t.
DEVICE_FUNCTION double advance_molecule(Triple& positions, Triple& velocities, const float* forces, float* rounded) {
    const Triple accelerations =
        divide_by_masses({load_vector(forces), load_vector(forces + 3), load_vector(forces + 6)});
    const Triple start = positions;
    const Triple bonds = get_separations(start);
    Triple v = add_scaled(velocities, TIME_STEP / 2, accelerations);
    v = add_scaled(v, -1, solve_constraints(bonds, bonds, dot_each(bonds, get_separations(v))));
    const double kinetic_energy = dot({OXYGEN_MASS, HYDROGEN_MASS, HYDROGEN_MASS}, dot_each(v, v)) / 2;

    Triple end = add_scaled(start, TIME_STEP, add_scaled(v, TIME_STEP / 2, accelerations));
    const Vector square_lengths{OH_DISTANCE * OH_DISTANCE, HH_DISTANCE * HH_DISTANCE, OH_DISTANCE * OH_DISTANCE};
    // Newton's method starts within 1e-2 and converges quadratically.
    for (int iteration = 0; iteration < 4; ++iteration) {
        const Triple separations = get_separations(end);
        end = add_scaled(end, 0.5,
                         solve_constraints(bonds, separations, square_lengths - dot_each(separations, separations)));
    }
    positions = end;
    velocities = add_scaled(Triple{}, 1 / TIME_STEP, add_scaled(end, -1, start));
    store_vector(rounded, end.first);
    store_vector(rounded + 3, end.second);
    store_vector(rounded + 6, end.third);
    return kinetic_energy;
}

#ifdef __CUDACC__
extern "C" __global__ void advance(Triple* positions, Triple* velocities, const float* forces, float* rounded,
                                   double* kinetic_energies, int molecule_count) {
    const int m = blockIdx.x * blockDim.x + threadIdx.x;
    if (m < molecule_count)
        kinetic_energies[m] = advance_molecule(positions[m], velocities[m], forces + 9 * m, rounded + 9 * m);
}
#else
extern "C" void advance(Triple* positions, Triple* velocities, const float* forces, float* rounded,
                        double* kinetic_energies, int molecule_count) {
    for (int m = 0; m < molecule_count; ++m)
        kinetic_energies[m] = advance_molecule(positions[m], velocities[m], forces + 9 * m, rounded + 9 * m);
}
#endif

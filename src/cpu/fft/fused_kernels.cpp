#include <cstring>

#include "cpu/fft/fused_convolution.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/fft/fused_kernels.cpp"
#include <hwy/foreach_target.h>

#include "cpu/runtime/simd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace ewaldine::cpu::HWY_NAMESPACE {
namespace {

template <class V>
HWY_INLINE V splat(double value) {
    return broadcast(static_cast<hn::TFromV<V>>(value));
}

template <class V>
HWY_INLINE V negated(V value) {
    return hn::Neg(value);
}

#include "math/butterflies-inl.hpp"

/// Complex vectors in memory: each is its real lanes, and then its imaginary ones.
template <class Real>
struct Line {
    using C = Complex<Vec<Real>>;
    static constexpr std::ptrdiff_t kStep = 2 * kLanes<Real>;
    Real* data;

    [[nodiscard]] HWY_INLINE C get(std::ptrdiff_t k) const {
        const hn::ScalableTag<Real> d;
        return {hn::Load(d, data + k * kStep), hn::Load(d, data + k * kStep + kLanes<Real>)};
    }
    HWY_INLINE void set(std::ptrdiff_t k, const C& value) const {
        const hn::ScalableTag<Real> d;
        hn::Store(value.re, d, data + k * kStep);
        hn::Store(value.im, d, data + k * kStep + kLanes<Real>);
    }
    [[nodiscard]] Line get_subline(std::ptrdiff_t k) const { return {data + k * kStep}; }
};

template <class Real>
HWY_INLINE Complex<Vec<Real>> broadcast_complex(const Complex<Real>& value) {
    return {broadcast(value.re), broadcast(value.im)};
}

template <class Real, int kRadix>
HWY_NOINLINE void run_pass(Line<Real> line, int points, int stride, const Complex<Real>* roots, bool reversed) {
    const int root_step = points / (kRadix * stride);
    for (int first = 0; first < points; first += kRadix * stride) {
        for (int offset = 0; offset < stride; ++offset) {
            const Line<Real> part = line.get_subline(first + offset);
            Complex<Vec<Real>> v[kRadix];
            EWALDINE_UNROLL
            for (int k = 0; k < kRadix; ++k) v[k] = part.get(k * stride);
            if (offset > 0 && reversed) {
                EWALDINE_UNROLL
                for (int k = 1; k < kRadix; ++k) v[k] = v[k] * broadcast_complex(roots[k * offset * root_step]);
            }
            transform(v);
            if (offset > 0 && !reversed) {
                EWALDINE_UNROLL
                for (int k = 1; k < kRadix; ++k) v[k] = v[k] * broadcast_complex(roots[k * offset * root_step]);
            }
            EWALDINE_UNROLL
            for (int k = 0; k < kRadix; ++k) part.set(k * stride, v[k]);
        }
    }
}

template <class Real>
HWY_INLINE void run_passes(const LineTransform<Real>& plan, Line<Real> line, bool reversed) {
    static constexpr auto kPasses = []<int... kIndex>(std::integer_sequence<int, kIndex...>) {
        return std::array{run_pass<Real, kIndex + 2>...};
    }(std::make_integer_sequence<int, kMaxRadix - 1>());
    const std::vector<int>& radices = plan.axis.radices();
    const int points = plan.axis.points();
    int stride = reversed ? 1 : points;
    for (std::size_t k = 0; k < radices.size(); ++k) {
        const int radix = radices[reversed ? radices.size() - 1 - k : k];
        if (!reversed) stride /= radix;
        kPasses[radix - 2](line, points, stride, plan.roots.data(), reversed);
        if (reversed) stride *= radix;
    }
}

/// Returns twice a real line's mode, from the complex line's modes at k and -k. It also refolds conjugated modes.
template <class C>
HWY_INLINE C unfold(const C& mode, const C& mirror, const C& root) {
    return mode + conjugate(mirror) + times_minus_i(root * (mode - conjugate(mirror)));
}

/// Transposes kCount vectors along z, one for each of consecutive y frequencies, to or from those frequencies' lanes.
template <class Real>
struct LaneTranspose {
    static constexpr int kCount = std::min(4, kLanes<Real>);
    using D = hn::ScalableTag<Real>;

    static HWY_INLINE void store(const Vec<Real> (&v)[kCount], Real* target, int length) {
        HWY_ALIGN Real interleaved[kCount * kLanes<Real>];
        if constexpr (kCount == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], D(), interleaved);
        if constexpr (kCount == 2) hn::StoreInterleaved2(v[0], v[1], D(), interleaved);
        if constexpr (kCount == 1) hn::Store(v[0], D(), interleaved);
        EWALDINE_UNROLL
        for (int z = 0; z < kLanes<Real>; ++z) {
            if (z < length)
                std::memcpy(target + z * Line<Real>::kStep, interleaved + z * kCount, kCount * sizeof(Real));
        }
    }

    /// Vector k of the result takes `length` points from the source, and repeats the last one.
    static HWY_INLINE void load(const Real* source, int length, Vec<Real> (&v)[kCount]) {
        Vec<Real> parts[kCount];
        EWALDINE_UNROLL
        for (int k = 0; k < kCount; ++k)
            parts[k] = load_concatenated(D(), source, k * kLanes<Real> / kCount, length - 1);
        HWY_ALIGN Real interleaved[kCount * kLanes<Real>];
        EWALDINE_UNROLL
        for (int k = 0; k < kCount; ++k) hn::Store(parts[k], D(), interleaved + k * kLanes<Real>);
        if constexpr (kCount == 4) hn::LoadInterleaved4(D(), interleaved, v[0], v[1], v[2], v[3]);
        if constexpr (kCount == 2) hn::LoadInterleaved2(D(), interleaved, v[0], v[1]);
        if constexpr (kCount == 1) v[0] = parts[0];
    }

private:
    /// Concatenates in registers, since store forwarding fails from narrow stores to a wide load.
    template <class Tag>
    static HWY_INLINE hn::Vec<Tag> load_concatenated(Tag d, const Real* source, int first, int last) {
        constexpr int kPoints = static_cast<int>(hn::MaxLanes(Tag())) / kCount;
        if constexpr (kPoints == 1) {
            return hn::Load(d, source + std::min(first, last) * Line<Real>::kStep);
        } else {
            const hn::Half<Tag> half;
            return Combine(d, load_concatenated(half, source, first + kPoints / 2, last),
                           load_concatenated(half, source, first, last));
        }
    }
};

template <class Real>
HWY_INLINE Real* get_lane_address(const FusedLayout<Real>& layout, Real* spectrum, int y, int z) {
    return Line<Real>{spectrum}.get_subline(y / kLanes<Real> * layout.grid[2] + z).data + y % kLanes<Real>;
}

template <class Real>
void transform_plane_forward(const FusedLayout<Real>& layout, const Real* plane, Real* spectrum, Real* scratch) {
    using T = LaneTranspose<Real>;
    const hn::ScalableTag<Real> d;
    const Line<Real> line{scratch};
    const FftAxis& axis = layout.lines[1].axis;
    const int half = axis.points();
    const int nz = layout.grid[2];
    const std::ptrdiff_t row = layout.row_length;
    for (int z = 0; z < nz; z += kLanes<Real>) {
        for (int j = 0; j < half; ++j)
            line.set(j, {hn::LoadU(d, plane + 2 * j * row + z), hn::LoadU(d, plane + (2 * j + 1) * row + z)});
        run_passes(layout.lines[1], line, false);
        for (int first = 0; first <= half; first += T::kCount) {
            Vec<Real> re[T::kCount];
            Vec<Real> im[T::kCount];
            EWALDINE_UNROLL
            for (int k = 0; k < T::kCount; ++k) {
                const int y = std::min(first + k, half);
                const auto mode = unfold(line.get(axis.get_output_index(y)), line.get(axis.get_output_index(half - y)),
                                         broadcast_complex(layout.unfolding_roots[y]));
                re[k] = mode.re;
                im[k] = mode.im;
            }
            T::store(re, get_lane_address(layout, spectrum, first, z), nz - z);
            T::store(im, get_lane_address(layout, spectrum, first, z) + kLanes<Real>, nz - z);
        }
    }
    for (int band = 0; band < layout.bands; ++band)
        run_passes(layout.lines[2], Line<Real>{spectrum}.get_subline(band * nz), false);
}

template <class Real>
void transform_plane_inverse(const FusedLayout<Real>& layout, Real* spectrum, Real* plane, Real* scratch) {
    using T = LaneTranspose<Real>;
    const hn::ScalableTag<Real> d;
    const Line<Real> line{scratch};
    const FftAxis& axis = layout.lines[1].axis;
    const int half = axis.points();
    const int nz = layout.grid[2];
    const std::ptrdiff_t row = layout.row_length;
    for (int band = 0; band < layout.bands; ++band)
        run_passes(layout.lines[2], Line<Real>{spectrum}.get_subline(band * nz), true);
    const Line<Real> modes = line.get_subline(half);
    for (int z = 0; z < nz; z += kLanes<Real>) {
        for (int first = 0; first <= half; first += T::kCount) {
            Vec<Real> re[T::kCount];
            Vec<Real> im[T::kCount];
            T::load(get_lane_address(layout, spectrum, first, z), nz - z, re);
            T::load(get_lane_address(layout, spectrum, first, z) + kLanes<Real>, nz - z, im);
            EWALDINE_UNROLL
            for (int k = 0; k < T::kCount; ++k) modes.set(first + k, {re[k], im[k]});
        }
        for (int y = 0; y < half; ++y) {
            line.set(axis.get_output_index(y),
                     unfold(modes.get(y), modes.get(half - y), broadcast_complex(layout.unfolding_roots[y])));
        }
        run_passes(layout.lines[1], line, true);
        for (int j = 0; j < half; ++j) {
            const auto rows = conjugate(line.get(j));
            hn::StoreU(rows.re, d, plane + 2 * j * row + z);
            hn::StoreU(rows.im, d, plane + (2 * j + 1) * row + z);
        }
    }
}

/// In double precision, where the square of any charge is in range.
template <class Real>
HWY_INLINE void sum_line(const FusedLayout<Real>& layout, const Real* line, const Real* influence, const Real* slopes,
                         LineSums& sums) {
    const hn::ScalableTag<double> d;
    for (int lane = 0; lane < kLanes<Real>; lane += kLanes<double>) {
        Vec<double> moments[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
        for (int x = 0; x < layout.grid[0]; ++x) {
            const int index = x * kLanes<Real> + lane;
            const auto re = load_doubles(line + 2 * index - lane);
            const auto im = load_doubles(line + 2 * index - lane + kLanes<Real>);
            const auto power = re * re + im * im;
            moments[0] += power * load_doubles(influence + index);
            if (slopes == nullptr) continue;
            const auto stress = power * load_doubles(slopes + index);
            moments[1] += stress;
            moments[2] += stress * broadcast(layout.x_frequencies[x].odd);
            moments[3] += stress * broadcast(layout.x_frequencies[x].squared);
        }
        for (int k = 0; k < 4; ++k) hn::Store(moments[k], d, &sums.moments[k][lane]);
    }
}

template <class Real>
void solve_line(const FusedLayout<Real>& layout, Real* first, const Real* influence, const Real* slopes, bool inverse,
                Real* scratch, LineSums* sums) {
    const Line<Real> line{scratch};
    const Line<Real> spectrum{first};
    const int nx = layout.grid[0];
    const std::ptrdiff_t stride = layout.plane_stride;
    for (int x = 0; x < nx; ++x) line.set(x, spectrum.get(x * stride));
    run_passes(layout.lines[0], line, false);
    if (sums != nullptr) sum_line(layout, scratch, influence, slopes, *sums);
    if (!inverse) return;
    for (int x = 0; x < nx; ++x)
        line.set(x, hn::Load(hn::ScalableTag<Real>(), influence + x * kLanes<Real>) * conjugate(line.get(x)));
    run_passes(layout.lines[0], line, true);
    for (int x = 0; x < nx; ++x) spectrum.set(x * stride, line.get(x));
}

template <class Real>
constexpr FusedKernels<Real> kKernels{kLanes<Real>, transform_plane_forward<Real>, transform_plane_inverse<Real>,
                                      solve_line<Real>};

BothPrecisions<FusedKernels> get_fused_table() { return {kKernels<float>, kKernels<double>}; }

}  // namespace
}  // namespace ewaldine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ewaldine::cpu {

HWY_EXPORT(get_fused_table);
BothPrecisions<FusedKernels> get_fused_kernels() { return HWY_DYNAMIC_DISPATCH(get_fused_table)(); }

}  // namespace ewaldine::cpu
#endif

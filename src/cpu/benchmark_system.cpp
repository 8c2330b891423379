#include <chrono>
#include <utility>

#include "cpu/backend.hpp"
#include "cpu/runtime/buffer.hpp"

namespace ewaldine::cpu {

namespace {

class CpuBenchmarkSystem final : public BenchmarkSystem {
public:
    explicit CpuBenchmarkSystem(const BenchmarkSystemOptions& options) : options_(options) {
        upload_atoms(options.atoms, [&](const ConstView& source, int components) {
            void* data =
                storage_.emplace_back().reserve(source.count * components * get_element_bytes(options.precision));
            const View array = make_contiguous_view(data, source.count, components, options.precision);
            copy(source, array, components);
            return array;
        });
    }

    [[nodiscard]] void* stream() const override { return nullptr; }

    TimingSample time(int steps, const std::function<void()>& step) override {
        std::chrono::duration<double> total{};
        for (int k = 0; k < steps; ++k, ++step_count_) {
            for (int i = 0; std::cmp_less(i, positions().count); ++i)
                displace_atom(positions(), i, step_count_, options_.step_length, options_.fixed);
            const auto start = std::chrono::steady_clock::now();
            step();
            total += std::chrono::steady_clock::now() - start;
        }
        return {total.count(), steps};
    }

private:
    BenchmarkSystemOptions options_;
    std::vector<Buffer<std::byte>> storage_;
    unsigned step_count_ = 0;
};

}  // namespace

std::unique_ptr<BenchmarkSystem> make_benchmark_system(const BenchmarkSystemOptions& options) {
    return std::make_unique<CpuBenchmarkSystem>(options);
}

}  // namespace ewaldine::cpu

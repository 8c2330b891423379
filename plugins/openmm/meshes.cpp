#include "meshes.hpp"

#include <SimTKOpenMMRealType.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace ewaldine::openmm {
namespace {

constexpr double kStrain = 0.03;

/// Whether parameters that were matched in one cell are valid in the other. A smaller cell refines the grid, which
/// eventually lowers the B-splines' error more than the plan's. OpenMM's cells are lower triangular.
bool is_within_strain(const Matrix& matched, const Matrix& cell) {
    for (int a = 0; a < 3; ++a) {
        const auto get_length = [a](const Matrix& m) { return std::hypot(m[a][0], m[a][1], m[a][2]); };
        if (get_length(cell) > (1 + kStrain) * get_length(matched) || cell[a][a] < (1 - 2 * kStrain) * matched[a][a])
            return false;
    }
    return true;
}

}  // namespace

Matrix to_matrix(const std::array<OpenMM::Vec3, 3>& vectors) {
    Matrix matrix{};
    for (int a = 0; a < 3; ++a) matrix[a] = {vectors[a][0], vectors[a][1], vectors[a][2]};
    return matrix;
}

Meshes::Meshes(const std::vector<Parameters>& stock, const Matrix& default_cell, const PlanOptions& options)
    : options_(options), matched_cell_(default_cell) {
    options_.coulomb_constant = ONE_4PI_EPS0;
    for (const Parameters& parameters : stock) meshes_.push_back({parameters});
}

std::vector<OpenMM::Vec3> Meshes::get_positions_in_matched_cell(OpenMM::ContextImpl& context) const {
    std::vector<OpenMM::Vec3> positions;
    context.getPositions(positions);
    const auto to_vec3 = [](const Vector& v) { return OpenMM::Vec3(v[0], v[1], v[2]); };
    for (OpenMM::Vec3& position : positions) {
        OpenMM::Vec3 remainder = std::exchange(position, {});
        for (int a = 2; a >= 0; --a) {
            const double fraction = remainder[a] / cell_[a][a];
            remainder -= fraction * to_vec3(cell_[a]);
            position += fraction * to_vec3(matched_cell_[a]);
        }
    }
    return positions;
}

Meshes::Changes Meshes::update(OpenMM::ContextImpl& context, Particles& particles) {
    if (const Span span = particles.update(context); span.end > 0) {
        Span& pending_span = pending_.particles;
        pending_span = pending_span.end > 0
                           ? Span{std::min(pending_span.first, span.first), std::max(pending_span.end, span.end)}
                           : span;
    }
    std::array<OpenMM::Vec3, 3> box;
    context.getPeriodicBoxVectors(box[0], box[1], box[2]);
    pending_.cell |= std::exchange(cell_, to_matrix(box)) != to_matrix(box);
    if (pending_.cell && !is_within_strain(matched_cell_, cell_)) {
        matched_cell_ = cell_;
        for (Mesh& mesh : meshes_) mesh.plan.reset();
        pending_.plans = true;
    }
    for (std::size_t k = 0; k < meshes_.size(); ++k) {
        auto& [stock, plan] = meshes_[k];
        const std::vector<double>& values = particles.coefficients()[k];
        if (plan) {
            if (pending_.cell) plan->set_cell(Cell(cell_));
        } else if ((pending_.plans || pending_.particles.end > 0) &&
                   std::ranges::any_of(values, [](double value) { return value != 0; })) {
            std::vector<OpenMM::Vec3> positions = get_positions_in_matched_cell(context);
            const Atoms atoms{vectors(&positions[0][0], values.size()), scalars(values.data(), values.size())};
            plan.emplace(Cell(cell_), match_accuracy(atoms, Cell(matched_cell_), stock, options_, kStrain), options_);
            pending_.plans = true;
        }
    }
    return std::exchange(pending_, {});
}

std::string Meshes::describe() const {
    std::string text;
    for (const Mesh& mesh : meshes_) {
        if (mesh.plan) text.append(text.empty() ? "" : "\n").append(to_string(mesh.plan->parameters()));
    }
    return text;
}

}  // namespace ewaldine::openmm

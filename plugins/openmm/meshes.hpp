#pragma once

#include <ewaldine/ewaldine.hpp>

#include "particles.hpp"

namespace ewaldine::openmm {

/// OpenMM counts all of these with its reciprocal space, and the exceptions' corrections with its direct space.
inline constexpr Terms kReciprocalTerms = Terms::Mesh | Terms::Self | Terms::Background;

/// One of a force's sums: Coulomb or dispersion.
struct Mesh {
    Parameters stock;            ///< OpenMM's parameters.
    std::optional<Plan> plan{};  ///< Absent while all coefficients have been zero.
};

Matrix to_matrix(const std::array<OpenMM::Vec3, 3>& vectors);

/// A force's plans, each as accurate as OpenMM's own mesh.
class Meshes {
public:
    struct Changes {
        bool cell = false;
        bool plans = false;
        Span particles;
    };

    /// The parameters are chosen for the System's default cell, as OpenMM's are, so that all its Contexts agree.
    Meshes(const std::vector<Parameters>& stock, const Matrix& default_cell, const PlanOptions& options);

    /// Updates the plans from the context's cell and parameters.
    Changes update(OpenMM::ContextImpl& context, Particles& particles);

    [[nodiscard]] const Matrix& cell() const { return cell_; }
    [[nodiscard]] std::vector<Mesh>& get_meshes() { return meshes_; }
    [[nodiscard]] std::string describe() const;

private:
    [[nodiscard]] std::vector<OpenMM::Vec3> get_positions_in_matched_cell(OpenMM::ContextImpl& context) const;

    std::vector<Mesh> meshes_;
    PlanOptions options_;
    Matrix matched_cell_;
    Matrix cell_{};
    Changes pending_;  ///< Preserved if update() throws.
};

}  // namespace ewaldine::openmm

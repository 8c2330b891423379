/* The C API. It mirrors the C++ one, whose headers explain each field. Zero-initialised options are the defaults. */
#ifndef EWALDINE_EWALDINE_H
#define EWALDINE_EWALDINE_H

/* NOLINTBEGIN(modernize-*) */
#include <stddef.h>
#include <stdint.h>

#include "ewaldine/export.h"
#include "ewaldine/messenger.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    EWALDINE_OK = 0,
    EWALDINE_INVALID_INPUT,
    EWALDINE_LIMIT_EXCEEDED,
    EWALDINE_OUT_OF_MEMORY,
    EWALDINE_NO_DEVICE,
    EWALDINE_DEVICE_FAILURE,
    EWALDINE_INTERNAL_ERROR,
    EWALDINE_COMMUNICATION_FAILURE
} ewaldine_status;

/* The message of this thread's last failed call. It is valid until the next one fails. */
EWALDINE_API const char* ewaldine_last_error(void);
EWALDINE_API const char* ewaldine_version(void);

typedef enum { EWALDINE_DOUBLE = 0, EWALDINE_SINGLE } ewaldine_precision;
typedef enum { EWALDINE_CPU = 0, EWALDINE_CUDA } ewaldine_device_kind;

typedef struct {
    ewaldine_device_kind kind;
    int index;
} ewaldine_device;

/* An array of one scalar, vector or tensor for each atom. Component c of atom i is element
   i * stride + c * component_stride. A component_stride of zero stands for 1. A stride of zero packs the atoms densely:
   it stands for the number of components if those are adjacent, and for 1 otherwise. So component_stride = count alone
   describes a structure of arrays.
   Inputs are never written. An output with null data is absent. An array that overlaps itself is refused, and so is an
   output that shares an element with another array of the call. */
typedef struct {
    const void* data;
    ewaldine_precision precision;
    ptrdiff_t stride;
    ptrdiff_t component_stride;
    ewaldine_device device;
} ewaldine_array;

typedef struct {
    size_t count;
    ewaldine_array positions;
    ewaldine_array charges;       /* For dispersion, the square roots of C6. */
    const ewaldine_array* states; /* Several sets of charges, in place of that one. */
    size_t state_count;
} ewaldine_atoms;

/* Cells and virials are nine doubles, row by row. */

typedef enum { EWALDINE_COULOMB = 0, EWALDINE_DISPERSION } ewaldine_interaction;

/* The cell vector that a slab does not repeat along. A plan takes it from its parameters. */
typedef enum { EWALDINE_PERIODIC = 0, EWALDINE_OPEN_A, EWALDINE_OPEN_B, EWALDINE_OPEN_C } ewaldine_open_axis;

typedef struct {
    int32_t i;
    int32_t j;
    double scale;
} ewaldine_exclusion;

typedef enum { EWALDINE_SPLIT_ERFC = 1, EWALDINE_SPLIT_PROLATE } ewaldine_split_kind;
typedef enum { EWALDINE_WINDOW_BSPLINE = 1, EWALDINE_WINDOW_PROLATE } ewaldine_window_kind;

typedef struct {
    double tolerance; /* Zero where there is no promise. */
    double cell[9];
    double volume;
    double atom_spacing;
    double crowding;
    double kurtosis;
    double margin;
    double potential;
    double force;
    double strain;
    int measured;
    uint32_t fingerprint;
} ewaldine_promise;

typedef struct {
    ewaldine_split_kind split;
    double cutoff;
    double alpha;
    double bandwidth;
    ewaldine_window_kind window;
    int order;
    int smoothness;
    double shape;
    int grid[3];
    ewaldine_promise promise;
    ewaldine_interaction interaction;
    ewaldine_open_axis open_axis;
    double thickness;
    double height;
    double skin; /* Of the neighbour lists. Zero follows the density, and a negative number is none. */
} ewaldine_parameters;

/* Classic smooth PME. */
EWALDINE_API ewaldine_status ewaldine_spme_parameters(double alpha, double cutoff, const int grid[3], int order,
                                                      ewaldine_parameters* parameters);

/* One line for people to read, cut to fit. */
EWALDINE_API ewaldine_status ewaldine_describe_parameters(const ewaldine_parameters* parameters, char* text,
                                                          size_t size);

enum { EWALDINE_MAX_PAIR_TERMS = 40 };

typedef struct {
    double reach;
    int terms; /* Of the potential. The force has one fewer. */
    double potential[EWALDINE_MAX_PAIR_TERMS];
    double force[EWALDINE_MAX_PAIR_TERMS];
} ewaldine_polynomial;

EWALDINE_API ewaldine_status ewaldine_pair_polynomial(const ewaldine_parameters* parameters,
                                                      ewaldine_precision precision, ewaldine_polynomial* polynomial);

typedef struct {
    double tolerance;          /* Zero is 1e-4. */
    double cutoff;             /* Zero leaves it free. */
    double alpha;              /* Likewise. */
    ewaldine_split_kind split; /* Likewise. */
    ewaldine_device device;
    ewaldine_precision precision;
    ewaldine_interaction interaction;
    const ewaldine_exclusion* exclusions;
    size_t exclusion_count;
    ewaldine_open_axis open_axis;
    double thickness; /* Zero fits the atoms. */
    int threads;
} ewaldine_choose_options;

/* Options may be null, here and below. */
EWALDINE_API ewaldine_status ewaldine_choose_parameters(const ewaldine_atoms* atoms, const double cell[9],
                                                        const ewaldine_choose_options* options,
                                                        ewaldine_parameters* parameters);

typedef enum { EWALDINE_MIXING_LORENTZ_BERTHELOT = 0, EWALDINE_MIXING_GEOMETRIC } ewaldine_mixing;

typedef enum {
    EWALDINE_MODIFIER_NONE = 0,
    EWALDINE_MODIFIER_POTENTIAL_SHIFT,
    EWALDINE_MODIFIER_POTENTIAL_SWITCH,
    EWALDINE_MODIFIER_FORCE_SWITCH
} ewaldine_modifier;

typedef enum { EWALDINE_LONG_RANGE_NONE = 0, EWALDINE_LONG_RANGE_TAIL, EWALDINE_LONG_RANGE_MESH } ewaldine_long_range;

typedef struct {
    int32_t i;
    int32_t j;
    double c6;
    double c12;
} ewaldine_listed_pair;

/* Set either sigma and epsilon, or types with c6 and c12. All arrays are in host memory, and a plan copies them. */
typedef struct {
    size_t atom_count; /* The length of sigma and epsilon, or of types. */
    const double* sigma;
    const double* epsilon;
    ewaldine_mixing mixing;
    const int32_t* types;
    size_t type_count; /* c6 and c12 have this many rows and columns. */
    const double* c6;
    const double* c12;
    double cutoff;
    ewaldine_modifier modifier;
    double switch_distance;
    ewaldine_long_range long_range;
    const ewaldine_parameters* mesh_parameters; /* Null lets the plan choose them. */
    const ewaldine_listed_pair* listed_pairs;
    size_t listed_pair_count;
} ewaldine_lennard_jones;

typedef struct {
    ewaldine_device device;
    ewaldine_precision precision;
    const ewaldine_exclusion* exclusions;
    size_t exclusion_count;
    double coulomb_constant; /* Zero is 138.935457644, for nm, e and kJ/mol. */
    int threads;
    void* stream;
    int mixed;
    int time_stages;
    void (*start_threads)(void* pool, void (*work)(void* data), void* data);
    void (*finish_threads)(void* pool);
    void* thread_pool;
    int shares_device;
    int skip_accuracy_checks;                    /* Sets monitor_accuracy to false. */
    const ewaldine_lennard_jones* lennard_jones; /* Null is no Lennard-Jones term. */
} ewaldine_plan_options;

typedef struct {
    double tolerance;          /* Zero is 1e-4. */
    double cutoff;             /* Zero leaves it free. */
    double alpha;              /* Likewise. */
    ewaldine_split_kind split; /* Likewise. */
    double strain;             /* Zero is 0.01, and a negative number is none. */
    int smoothness;            /* Zero is 1. */
    double seconds;            /* Zero is 5. */
    ewaldine_interaction interaction;
    ewaldine_open_axis open_axis;
    double thickness; /* Zero fits the atoms. */
} ewaldine_tune_options;

EWALDINE_API ewaldine_status ewaldine_tune(const ewaldine_atoms* atoms, const double cell[9],
                                           const ewaldine_plan_options* plan_options,
                                           const ewaldine_tune_options* options, ewaldine_parameters* parameters);

EWALDINE_API ewaldine_status ewaldine_match_accuracy(const ewaldine_atoms* atoms, const double cell[9],
                                                     const ewaldine_parameters* rival,
                                                     const ewaldine_plan_options* plan_options, double strain,
                                                     ewaldine_parameters* parameters);

enum {
    EWALDINE_TERM_MESH = 1,
    EWALDINE_TERM_PAIRS = 2,
    EWALDINE_TERM_SELF = 4,
    EWALDINE_TERM_EXCLUSIONS = 8,
    EWALDINE_TERM_BACKGROUND = 16,
    EWALDINE_TERM_LENNARD_JONES = 32
};

typedef struct {
    double energy;
    double mesh;
    double pairs;
    double self;
    double exclusions;
    double background;
    double virial[9];
    double lennard_jones_pairs;
    double lennard_jones_listed_pairs;
    double lennard_jones_long_range;
} ewaldine_result;

typedef struct {
    ewaldine_array forces;
    ewaldine_array potentials;
    int accumulate;
    int skip_energy;
    int virial;
    unsigned terms; /* Zero is all of them. */
    ewaldine_result* device_result;
    ewaldine_array device_cell;
    void* positions_ready;
    void* forces_ready;
    void (*callback)(void* data);
    void* callback_data;
    const double* weights; /* One for each charge state. */
    ewaldine_array state_energies;
    int same_atoms_differ;
    size_t probe_count;
    ewaldine_array probes;
    ewaldine_array probe_potentials;
    ewaldine_array probe_fields;
    int potential_grid_shape[3];
    ewaldine_array potential_grid;
    ewaldine_array atom_energies;
    ewaldine_array atom_virials;
    double potential_grid_origin[3];
    double potential_grid_vectors[9]; /* All zero stands for the cell's. */
    int may_block;
} ewaldine_request;

typedef struct {
    double atoms_seconds;
    double pairs_seconds;
    double spread_seconds;
    double convolve_seconds;
    double gather_seconds;
    size_t sorts;
    size_t device_bytes;
    double estimated_error;
    double lennard_jones_seconds;
    size_t list_builds;
    size_t lennard_jones_list_builds;
} ewaldine_statistics;

typedef struct {
    double force;
    double potential;
    double energy;
    double virial;
} ewaldine_errors;

typedef struct ewaldine_plan ewaldine_plan;

EWALDINE_API ewaldine_status ewaldine_plan_create(const double cell[9], const ewaldine_parameters* parameters,
                                                  const ewaldine_plan_options* options, ewaldine_plan** plan);
EWALDINE_API void ewaldine_plan_destroy(ewaldine_plan* plan);

/* The request and the result may be null. */
EWALDINE_API ewaldine_status ewaldine_plan_compute(ewaldine_plan* plan, const ewaldine_atoms* atoms,
                                                   const ewaldine_request* request, ewaldine_result* result);
EWALDINE_API ewaldine_status ewaldine_plan_enqueue(ewaldine_plan* plan, const ewaldine_atoms* atoms,
                                                   const ewaldine_request* request);
EWALDINE_API ewaldine_status ewaldine_plan_wait(ewaldine_plan* plan, ewaldine_result* result);
EWALDINE_API ewaldine_status ewaldine_plan_ready(const ewaldine_plan* plan, int* ready);
EWALDINE_API ewaldine_status ewaldine_plan_statistics(const ewaldine_plan* plan, ewaldine_statistics* statistics);

/* `regridded`, which may be null, is set to whether the plan took a new grid or window. */
EWALDINE_API ewaldine_status ewaldine_plan_set_cell(ewaldine_plan* plan, const double cell[9], int* regridded);
EWALDINE_API ewaldine_status ewaldine_plan_set_parameters(ewaldine_plan* plan, const ewaldine_parameters* parameters);
EWALDINE_API ewaldine_status ewaldine_plan_set_exclusions(ewaldine_plan* plan, const ewaldine_exclusion* exclusions,
                                                          size_t count);
/* Null removes the term. */
EWALDINE_API ewaldine_status ewaldine_plan_set_lennard_jones(ewaldine_plan* plan,
                                                             const ewaldine_lennard_jones* lennard_jones);
EWALDINE_API ewaldine_status ewaldine_plan_reset_neighbour_lists(ewaldine_plan* plan);
EWALDINE_API ewaldine_status ewaldine_plan_set_stream(ewaldine_plan* plan, void* stream);
EWALDINE_API ewaldine_status ewaldine_plan_get_parameters(const ewaldine_plan* plan, ewaldine_parameters* parameters);
EWALDINE_API ewaldine_status ewaldine_plan_estimate_error(ewaldine_plan* plan, const ewaldine_atoms* atoms,
                                                          ewaldine_errors* errors);
/* `error`, which may be null, is set to the error that remains. */
EWALDINE_API ewaldine_status ewaldine_plan_check_accuracy(ewaldine_plan* plan, const ewaldine_atoms* atoms,
                                                          double* error);

/* Batches. */

typedef struct {
    double tolerance;                      /* Zero is 1e-4. */
    const ewaldine_parameters* parameters; /* It may be null. */
    ewaldine_device device;
    ewaldine_precision precision;
    double coulomb_constant; /* Zero is 138.935457644. */
} ewaldine_batch_options;

typedef struct {
    size_t atom_count;
    size_t system_count;
    ewaldine_array positions;
    ewaldine_array charges;
    ewaldine_array cells;
    const int32_t* systems; /* Each atom's. It may be null for one system. */
} ewaldine_batch;

typedef struct {
    ewaldine_array positions;
    ewaldine_array charges;
    ewaldine_array cells;
} ewaldine_batch_direction;

typedef struct {
    ewaldine_array energies;
    ewaldine_array forces;
    ewaldine_array potentials;
    ewaldine_array virials;
    ewaldine_array cell_gradients;
    int threads;
    void* stream;
    int skip_wait;
} ewaldine_batch_request;

typedef struct ewaldine_batch_plan ewaldine_batch_plan;

EWALDINE_API ewaldine_status ewaldine_batch_plan_create(const ewaldine_batch_options* options,
                                                        ewaldine_batch_plan** plan);
EWALDINE_API void ewaldine_batch_plan_destroy(ewaldine_batch_plan* plan);
/* With a direction, which may be null, it writes the outputs' derivatives along that. */
EWALDINE_API ewaldine_status ewaldine_batch_plan_compute(ewaldine_batch_plan* plan, const ewaldine_batch* batch,
                                                         const ewaldine_batch_direction* direction,
                                                         const ewaldine_batch_request* request);

/* The mesh term one stage at a time. */

typedef enum { EWALDINE_GRID_REAL = 0, EWALDINE_GRID_FOURIER } ewaldine_grid_kind;

typedef struct {
    void* data;
    ewaldine_grid_kind kind;
    int shape[3];
    ptrdiff_t strides[2];
    ewaldine_precision precision;
    ewaldine_device device;
} ewaldine_grid;

/* The calls below then work on this charge state's grids, and gathering takes this weight. They start as 0 and 1. */
EWALDINE_API ewaldine_status ewaldine_stage_select_state(ewaldine_plan* plan, int charge_state, double weight);

/* For N atoms and order P, `first` takes 3 N numbers and the others 3 N P, in host memory. Each may be null. */
EWALDINE_API ewaldine_status ewaldine_stage_window_weights(ewaldine_plan* plan, const ewaldine_atoms* atoms, int* first,
                                                           double* weights, double* slopes);
EWALDINE_API ewaldine_status ewaldine_stage_spread(ewaldine_plan* plan, const ewaldine_atoms* atoms);
EWALDINE_API ewaldine_status ewaldine_stage_forward_fft(ewaldine_plan* plan);
EWALDINE_API ewaldine_status ewaldine_stage_solve(ewaldine_plan* plan, int energy, int virial);
EWALDINE_API ewaldine_status ewaldine_stage_inverse_fft(ewaldine_plan* plan);
/* It takes the request's forces, potentials and `accumulate`, for this many atoms. */
EWALDINE_API ewaldine_status ewaldine_stage_gather(ewaldine_plan* plan, size_t count, const ewaldine_request* request);
EWALDINE_API ewaldine_status ewaldine_stage_grid(ewaldine_plan* plan, ewaldine_grid_kind kind, ewaldine_grid* grid);
EWALDINE_API ewaldine_status ewaldine_stage_read(ewaldine_plan* plan, const ewaldine_grid* target);
EWALDINE_API ewaldine_status ewaldine_stage_write(ewaldine_plan* plan, const ewaldine_grid* source);

/* One mesh over many ranks. ewaldine/mpi.h makes ranks from an MPI communicator. */

typedef struct ewaldine_ranks ewaldine_ranks;
typedef struct ewaldine_distributed_plan ewaldine_distributed_plan;
typedef struct ewaldine_client ewaldine_client;

typedef enum { EWALDINE_LAYOUT_AUTOMATIC = 0, EWALDINE_REPLICATED, EWALDINE_SLABS, EWALDINE_PENCILS } ewaldine_layout;
typedef enum {
    EWALDINE_TRANSPORT_AUTOMATIC = 0,
    EWALDINE_HOST_BUFFERS,
    EWALDINE_CUDA_AWARE,
    EWALDINE_DIRECT
} ewaldine_transport;

typedef struct {
    ewaldine_layout layout;
    ewaldine_transport transport;
} ewaldine_rank_options;

typedef struct {
    size_t bytes;
    size_t messages;
    size_t grid_bytes;
} ewaldine_traffic;

EWALDINE_API ewaldine_status ewaldine_ranks_create(const ewaldine_messenger* messenger, ewaldine_ranks** ranks);
/* `ranks` takes one handle for each thread. */
EWALDINE_API ewaldine_status ewaldine_ranks_create_threads(int count, ewaldine_ranks** ranks);
/* What was made on the ranks may outlive this. */
EWALDINE_API void ewaldine_ranks_destroy(ewaldine_ranks* ranks);

EWALDINE_API ewaldine_status ewaldine_distributed_choose_parameters(const ewaldine_ranks* ranks,
                                                                    const ewaldine_atoms* atoms, const double cell[9],
                                                                    const ewaldine_choose_options* options,
                                                                    ewaldine_parameters* parameters);
EWALDINE_API ewaldine_status ewaldine_distributed_create(const ewaldine_ranks* ranks, const double cell[9],
                                                         const ewaldine_parameters* parameters,
                                                         const ewaldine_plan_options* options,
                                                         const ewaldine_rank_options* rank_options,
                                                         ewaldine_distributed_plan** plan);
EWALDINE_API void ewaldine_distributed_destroy(ewaldine_distributed_plan* plan);
EWALDINE_API ewaldine_status ewaldine_distributed_compute(ewaldine_distributed_plan* plan, const ewaldine_atoms* atoms,
                                                          const ewaldine_request* request, ewaldine_result* result);
EWALDINE_API ewaldine_status ewaldine_distributed_set_cell(ewaldine_distributed_plan* plan, const double cell[9],
                                                           int* regridded);
EWALDINE_API ewaldine_status ewaldine_distributed_set_parameters(ewaldine_distributed_plan* plan,
                                                                 const ewaldine_parameters* parameters);
/* Any of the three may be null. */
EWALDINE_API ewaldine_status ewaldine_distributed_describe(const ewaldine_distributed_plan* plan,
                                                           ewaldine_parameters* parameters,
                                                           ewaldine_rank_options* chosen, ewaldine_traffic* traffic);

EWALDINE_API ewaldine_status ewaldine_client_create(const ewaldine_ranks* ranks, const double cell[9],
                                                    const ewaldine_parameters* parameters,
                                                    const ewaldine_plan_options* options,
                                                    const ewaldine_rank_options* rank_options,
                                                    ewaldine_client** client);
EWALDINE_API void ewaldine_client_destroy(ewaldine_client* client);
/* The cell and the parameters may be null, which keeps the last. Bad input fails the receive, on every client. */
EWALDINE_API ewaldine_status ewaldine_client_send(ewaldine_client* client, const double cell[9],
                                                  const ewaldine_parameters* parameters, const ewaldine_atoms* atoms,
                                                  const ewaldine_request* request);
EWALDINE_API ewaldine_status ewaldine_client_receive(ewaldine_client* client, ewaldine_result* result);

/* Is a mesh rank until all clients are gone. */
EWALDINE_API ewaldine_status ewaldine_serve(const ewaldine_ranks* ranks, const ewaldine_plan_options* options,
                                            const ewaldine_rank_options* rank_options);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif

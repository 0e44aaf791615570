/* Counts each patient's episodes of care: visits within 60 days of an episode's first are one.
 *
 *     python -m ziglang cc --target=wasm32-freestanding -O2 -s -nostdlib -Wl,--no-entry \
 *         -Wl,-z,stack-size=16384 episodes.c -o episodes.wasm
 *
 * If the policy gives `arm` a max_bytes, as a draft does, that much text follows its cell. So the
 * patient's row is read last, where its width moves nothing else.
 */
#include "liop_person.h"

LIOP_HEADER(
    "[reads]\n"
    "visits = ['admit_date']\n"
    "patients = ['arm']\n"
    "[columns]\n"
    "arm = { type = 'category', values = ['statin', 'usual_care'] }\n"
    "episodes = { type = 'integer', min = 0, max = 40 }\n");

struct made { double arm, episodes; };
struct visit { int64_t admit_date; };
struct patient { int64_t arm; };
enum { VISITS, PATIENTS }; /* in the order of [reads] */

static int person(struct liop_block *block) {
    struct made *made = (struct made *)block->cells;
    struct visit *visits = (struct visit *)(made + 1);
    struct patient *patient = (struct patient *)(visits + block->rows[VISITS]);
    if (!block->rows[PATIENTS]) {
        liop_log(block, "no row in patients");
        return LIOP_FAILED;
    }

    /* Each episode starts at the earliest visit that is past the last one's reach. */
    int episodes = 0;
    for (int64_t reach = INT32_MIN;; episodes++) { /* INT32_MIN is a missing date */
        int64_t start = INT64_MAX;
        for (uint32_t n = 0; n < block->rows[VISITS]; n++)
            if (visits[n].admit_date > reach && visits[n].admit_date < start)
                start = visits[n].admit_date;
        if (start == INT64_MAX) break;
        reach = start + 60;
    }
    /* The header lists the arms in the policy's order, so each keeps its number. */
    made->arm = patient->arm == UINT16_MAX ? LIOP_MISSING : (double)patient->arm;
    made->episodes = episodes;
    return 1;
}

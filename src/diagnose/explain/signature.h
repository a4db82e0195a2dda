/* A kind of log message, and how to judge it. The rows are in signatures/, one file a family. */
#pragma once

#include <math.h>

#include "base/size.h"
#include "diagnose/explain/findings.h"
#include "diagnose/explain/setting.h"

/*
 * Patterns see squeezed text (see squeeze.h), so they have no commas or quotes, and spaces are
 * free. $name reads a size into the figure of that name, %name reads a number, and $_ skips a size.
 * A named group does the same for what it matches; one that holds no digits counts as 1.
 * The sizes within `others` and `listed` are added up, `cause` holds a cause's id, and `version`
 * is that of the row's program.
 */
/* clang-format off */
#define TV_FIGURE_NAMES(X) \
    X(request) X(total) X(free) X(allocated) X(reserved) X(unused) X(cap) X(own) X(others) \
    X(peak) X(peak_reserved) X(code) X(needed) X(room) X(length) X(tokens) X(share) X(used) \
    X(busy) X(watts) X(watt_cap) X(listed) X(none_listed) X(tool_version) X(driver_version) \
    X(for_weights) X(for_cache) X(for_scratch) X(observed) X(cause) X(device) X(sequences) \
    X(least_share) X(version) \
    /* From facts: */ \
    X(card_total) X(card_free) X(free_gibs) X(engine_share) X(weights) X(layers) X(context) \
    X(pool_limit) X(pool_used) X(cache) X(concurrency) X(cache_width) X(trained_context) \
    X(offloaded)
/* clang-format on */

/* NAN stands for unknown, so any comparison with an unknown figure is false. */
struct tv_figures {
#define TV_FIGURE_MEMBER(name) double name;
    TV_FIGURE_NAMES(TV_FIGURE_MEMBER)
};

/* From the most telling to the least. */
enum tv_log_role {
    TV_ROLE_CAUSE = 1,
    TV_ROLE_GUESS,       /* names a cause only if nothing else explains it */
    TV_ROLE_SYMPTOM,     /* unattributed if nothing else explains it */
    TV_ROLE_LAST_RESORT, /* unattributed if nothing else went wrong */
    TV_ROLE_EFFECT,      /* a note: it follows from something else */
    TV_ROLE_HARMLESS,
    TV_ROLE_FACT /* only sets marks, and figures for the judges of other rows */
};

enum tv_trait {
    TV_FROM_KERNEL = 1 << 0,
    TV_FROM_GUARD = 1 << 1,
    TV_SHORTAGE = 1 << 2, /* a program's report that GPU memory ran out */
    TV_SURVIVABLE = 1 << 3,
    TV_STARTS_LINE = 1 << 4,
    TV_ENDS_LINE = 1 << 5,
    TV_RETRIED = 1 << 6,     /* the program may well try again with less, without saying so */
    TV_WRAPPER = 1 << 7,     /* only passes on an error, which may be of any kind */
    TV_SUMMARY = 1 << 8,     /* only repeats the cause of a refusal of ours */
    TV_REJECTION = 1 << 9,   /* a fact whose line names an option that the program does not know */
    TV_IN_PREFIX = 1 << 10,  /* a fact that counts only in what a logger put before a failure */
    TV_PLAIN_WORDS = 1 << 11 /* which advice uses too, so they do not count beside a hedge */
};

#define TV_CAUSE_BIT(name) (1U << TV_CAUSE_##name)

struct tv_case;

struct tv_signature {
    const char *start; /* plain words, six squeezed characters or more; '|' parts alternatives */
    const char *rest;  /* a pattern for what follows at once, or NULL */
    enum tv_log_role role;
    enum tv_cause cause;
    enum tv_confidence confidence;
    unsigned traits;
    const char *meaning;
    const char *fix; /* for this message alone, and naming no setting; the rest are in remedy.h */
    void (*judge)(struct tv_case *c); /* may overrule the role, cause and confidence */
    uint64_t marks;
    uint64_t programs;     /* that print it */
    unsigned gives_way_to; /* for a guess, the only causes that explain it; 0 for any */
};

#define TV_IS(name, sureness) \
    .role = TV_ROLE_CAUSE, .cause = TV_CAUSE_##name, .confidence = TV_CONFIDENCE_##sureness
#define TV_MAY_BE(name, sureness) \
    .role = TV_ROLE_GUESS, .cause = TV_CAUSE_##name, .confidence = TV_CONFIDENCE_##sureness
#define TV_SYMPTOM .role = TV_ROLE_SYMPTOM, .cause = TV_CAUSE_UNATTRIBUTED
#define TV_EFFECT .role = TV_ROLE_EFFECT
#define TV_HARMLESS .role = TV_ROLE_HARMLESS
#define TV_FACT .role = TV_ROLE_FACT

/* Each ends with an empty row. Of the rows that match at one place, the first is taken. */
/* clang-format off */
#define TV_FAMILIES(X) \
    X(guard) X(kernel) X(host) X(ram) X(smi) X(torch) X(serving) X(ggml) X(xla) X(media) \
    X(runtimes) X(cuda) X(vague) X(setting)
/* clang-format on */
#define TV_DECLARE_FAMILY(name) extern const struct tv_signature tv_signatures_##name[];
TV_FAMILIES(TV_DECLARE_FAMILY)

struct tv_log_verdict {
    enum tv_log_role role;
    enum tv_cause cause;
    enum tv_confidence confidence;
    char reasoning[1536];
};

/*
 * What a judge is given. It is asked twice: as the log is read, to tell repeats from new cases,
 * and at the end, when the whole log is known and its words are kept.
 */
struct tv_case {
    struct tv_figures f; /* the message's own, then those of the nearest facts */
    uint64_t marks;      /* seen anywhere */
    uint64_t near;       /* seen in the lines just before */
    uint64_t here;       /* seen on this line */
    uint64_t later;      /* seen after the last repeat, in the same log */
    uint64_t programs;   /* named anywhere */
    uint64_t count;
    bool writing;
    unsigned variant; /* set by the judge: messages that differ in it are not repeats */
    uint64_t new_marks;
    struct tv_log_verdict verdicts[2];
    size_t verdict_count;
};

/* Sets the cause of the current verdict. */
void tv_decide(struct tv_case *c, enum tv_log_role role, enum tv_cause cause,
               enum tv_confidence confidence);

/* Decides that the message is not worth a word. */
void tv_dismiss(struct tv_case *c);

/* Starts a second verdict, for a message that shows two causes. */
void tv_decide_also(struct tv_case *c, enum tv_cause cause, enum tv_confidence confidence);

/* Evaluates its arguments only when the words are kept. */
#define TV_SAY(c, ...) ((c)->writing ? tv_case_say(c, __VA_ARGS__) : (void)0)
__attribute__((format(printf, 2, 3))) void tv_case_say(struct tv_case *c, const char *format, ...);

/* Runs the row's judge. The fields of the case down to `writing` must be set. */
void tv_judge(struct tv_case *c, const struct tv_signature *signature);

static inline bool tv_has(double figure)
{
    return isfinite(figure);
}

#define TV_GIBS(count) ((count) * (double)TV_GIB)
#define TV_MIBS(count) ((count) * (double)TV_MIB)

/* "3.48 GiB" or "-1.05 GiB", for use within one expression. */
#define TV_SIZE(bytes) (tv_amount(bytes).text)
struct tv_label tv_amount(double bytes);

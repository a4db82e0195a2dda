#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "diagnose/explain/explain.h"
#include "diagnose/explain/matcher.h"
#include "diagnose/explain/prefix.h"
#include "diagnose/explain/remedy.h"
#include "diagnose/explain/squeeze.h"
#include "report/refusal.h"
#include "unit.h"

static void ignore_hit(void *user, const struct tv_hit *hit)
{
    (void)user;
    (void)hit;
}

static void every_signature_compiles(void **state)
{
    (void)state;
    struct tv_matcher *matcher = tv_matcher_new(ignore_hit, NULL);
    const struct tv_signature *faulty = tv_matcher_check(matcher);
    assert_string_equal(faulty ? faulty->start : "", "");
    tv_matcher_free(matcher);
}

#define LIST_FAMILY(name) tv_signatures_##name,

static void every_cause_has_a_signature_and_every_note_has_words(void **state)
{
    (void)state;
    const struct tv_signature *const families[] = {TV_FAMILIES(LIST_FAMILY)};
    unsigned causes = TV_CAUSE_BIT(SYSMEM_FALLBACK); /* only judges decide on it */
    for (size_t i = 0; i < TV_COUNT(families); i++) {
        for (const struct tv_signature *row = families[i]; row->start; row++) {
            assert_in_range(row->role, TV_ROLE_CAUSE, TV_ROLE_FACT);
            causes |= row->role <= TV_ROLE_SYMPTOM ? 1U << row->cause : 0;
            if (row->traits & TV_FROM_KERNEL)
                assert_non_null(row->meaning);
            if (row->role == TV_ROLE_EFFECT || row->role == TV_ROLE_HARMLESS)
                assert_true(row->meaning || row->judge);
        }
    }
    assert_int_equal(causes, (1U << TV_CAUSE_COUNT) - 1);
}

static void every_remedy_fits_and_names_sums_that_exist(void **state)
{
    (void)state;
    assert_null(tv_remedy_at(TV_MAX_REMEDIES));
    const struct tv_remedy *row;
    for (size_t i = 0; (row = tv_remedy_at(i)); i++) {
        assert_in_range(strlen(row->text), 1, TV_REMEDY_SIZE / 2);
        for (const char *at = row->text; (at = strchr(at, '{')); at++)
            assert_non_null(tv_sum_named(at + 1, strcspn(at + 1, "}")));
    }
}

static void kernel_lines_are_graded(void **state)
{
    (void)state;
    static const struct {
        const char *line;
        enum tv_grade grade;
        enum tv_cause cause;
    } cases[] = {
        {"[  9.100000] misc dxg: dxgk: dxgkio_make_resident: Ioctl failed: -12", TV_GRADE_SERIOUS,
         TV_CAUSE_WSL_RESIDENCY_REFUSED},
        {"dxgkio_create_allocation: Ioctl failed: -75", TV_GRADE_SERIOUS,
         TV_CAUSE_WINDOWS_REFUSED_ALLOCATION},
        {"NVRM: Xid (PCI:0000:41:00): 79, pid=7, GPU has fallen off the bus.", TV_GRADE_SERIOUS,
         TV_CAUSE_GPU_LOST},
        {"Out of memory: Killed process 12 (python)", TV_GRADE_SERIOUS,
         TV_CAUSE_SYSTEM_RAM_EXHAUSTED},
        {"dxgkio_make_resident: Ioctl failed: -512", TV_GRADE_EFFECT, TV_CAUSE_UNATTRIBUTED},
        {"dxgkio_query_adapter_info: Ioctl failed: -22", TV_GRADE_HARMLESS, TV_CAUSE_UNATTRIBUTED},
        {"eth0: link is up", TV_GRADE_UNRELATED, TV_CAUSE_UNATTRIBUTED},
        {"", TV_GRADE_UNRELATED, TV_CAUSE_UNATTRIBUTED},
    };
    for (size_t i = 0; i < TV_COUNT(cases); i++) {
        struct tv_graded_line graded = tv_grade_kernel_line(cases[i].line);
        assert_int_equal(graded.grade, cases[i].grade);
        assert_int_equal(graded.cause, cases[i].cause);
        assert_int_equal(graded.meaning == NULL, cases[i].grade == TV_GRADE_UNRELATED);
    }
}

static void the_guards_refusals_read_back_as_their_causes(void **state)
{
    (void)state;
    for (unsigned i = 0; i < 16 * (TV_REASON_HOST_RAM + 1); i++) {
        struct tv_refusal refusal = {.reason = (enum tv_reason)(i / 16),
                                     .wsl = i & 1,
                                     .observed = i & 2,
                                     .guarded_others = i & 4 ? 9 * TV_GIB : 0,
                                     .card_free = tv_measured(i & 8 ? 5 * TV_GIB : TV_GIB),
                                     .may_stitch = true,
                                     .may_spill = true,
                                     .request = 2 * TV_GIB,
                                     .room = TV_GIB,
                                     .bound = 8 * TV_GIB,
                                     .margin = 256 * TV_MIB,
                                     .total = 24 * TV_GIB};
        struct tv_refusal_text text;
        tv_refusal_describe(&refusal, &text);
        char log[4 * TV_MESSAGE_SIZE];
        snprintf(log, sizeof log,
                 "truevram: %s\ntruevram: %s\nCUDA error: out of memory\ntruevram: fix: %s\n",
                 text.what, text.advice, tv_cause_fix(text.cause));
        struct tv_findings findings = {0};
        assert_int_equal(tv_explain_text(NULL, log, 0, &findings), 0);
        assert_int_equal(findings.count, 1);
        assert_string_equal(findings.items[0]->cause, tv_cause_info(text.cause)->id);
        assert_int_equal(findings.items[0]->evidence_count, 2);
        tv_findings_free(&findings);
    }
}

static const char startup[] =
    "\033[31mValueError: Free memory on device cuda:0 (22.10/24.00 GiB) on startup\\n"
    "is less than desired GPU memory utilization (0.95, 22.80 GiB).\033[0m\r\n";

static void expect_startup_check(struct tv_explainer *explainer, uint64_t count)
{
    struct tv_findings findings = {0};
    assert_int_equal(tv_explainer_end(explainer), 0);
    tv_explainer_conclude(explainer, &findings);
    assert_int_equal(findings.count, 1);
    assert_non_null(strstr(findings.items[0]->fixes[0].text, "--gpu-memory-utilization 0.86"));
    assert_int_equal(findings.items[0]->evidence_count, 1);
    assert_int_equal(findings.items[0]->evidence[0].count, count);
    tv_findings_free(&findings);
    tv_explainer_free(explainer);
}

static struct tv_explainer *begun(void)
{
    struct tv_explainer *explainer = tv_explainer_new();
    assert_int_equal(tv_explainer_begin(explainer, "test"), 0);
    return explainer;
}

static void utf16_may_arrive_a_byte_at_a_time(void **state)
{
    (void)state;
    struct tv_explainer *explainer = begun();
    for (int repeat = 0; repeat < 30; repeat++) {
        for (const char *at = startup; *at; at++) {
            assert_int_equal(tv_explainer_feed(explainer, at, 1), 0);
            assert_int_equal(tv_explainer_feed(explainer, "", 1), 0);
        }
    }
    expect_startup_check(explainer, 30);
}

/* The filler moves the message across every edge of the pieces and of the window. */
static void no_message_is_lost_or_doubled_at_an_edge(void **state)
{
    (void)state;
    enum {
        REPEATS = 4000
    };
    static const char *const messages[] = {
        startup, "Free memory on device (22.10/24.00 GiB) on startup is less than desired GPU "
                 "memory utilization (0.95, 22.80 GiB). "};
    char filler[1000];
    memset(filler, '.', sizeof filler);
    for (size_t i = 0; i < TV_COUNT(messages); i++) {
        struct tv_explainer *explainer = begun();
        for (size_t repeat = 0; repeat < REPEATS; repeat++) {
            tv_explainer_feed(explainer, filler, repeat * 7 % sizeof filler);
            tv_explainer_feed(explainer, messages[i], strlen(messages[i]));
        }
        expect_startup_check(explainer, REPEATS);
    }
}

static void both_ways_of_squeezing_agree(void **state)
{
    (void)state;
    static const char often[] = "0199  ,,Az";
    uint32_t dice = 1;
    for (int round = 0; round < 20000; round++) {
        char text[160], plain[sizeof text], fast[sizeof text];
        for (size_t i = 0; i < sizeof text; i++) {
            dice = dice * 1664525 + 1013904223;
            bool in_long_gap = round % 7 == 0 && i > 20 && i < 90;
            int byte = dice >> 30 ? often[(dice >> 8) % 10] : (int)(dice >> 16);
            text[i] = (char)(in_long_gap ? ' ' : byte);
        }
        size_t length = (size_t)round % (sizeof text - TV_SQUEEZE_SLACK);
        size_t squeezed = tv_squeeze(text, length, plain);
        assert_int_equal(tv_squeeze_padded(text, length, fast), squeezed);
        assert_memory_equal(fast, plain, squeezed);
    }
}

static void prefixes_end_where_the_message_starts(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[0;36m(Worker TP0 pid=5, ip=a)^[[0m ERROR 03-01 10:00:00 [core.py:9] ", "ERROR: x"},
        {"2026/03/01 10:00:00,5+01:00: stderr F 12: ", "step 12: 3"},
        {"E0301 10:00:00.1    77 a/b.cc:12] ", "E0301 failed"},
        {"Mar  1 10:00:00 box kernel: [  1.5] ", "May 3 tensors"},
        {"> \"api-1  | ## - // ", "loss |x"},
        {"{\"log\":\"box unit[3]: ", "shape[3] is"},
        {"", "(cut pid=short"},
        {"", "[cut short"},
    };
    for (size_t i = 0; i < TV_COUNT(cases); i++) {
        char line[256];
        snprintf(line, sizeof line, "%s%s", cases[i][0], cases[i][1]);
        assert_string_equal(line + tv_prefix_length(line), cases[i][1]);
    }
}

static void no_signature_starts_with_what_is_taken_for_a_prefix(void **state)
{
    (void)state;
    static const struct tv_signature *const families[] = {TV_FAMILIES(LIST_FAMILY)};
    for (size_t i = 0; i < TV_COUNT(families); i++) {
        for (const struct tv_signature *row = families[i]; row->start; row++) {
            for (const char *at = row->start; *at; at += *at == '|') {
                char words[256];
                snprintf(words, sizeof words, "%.*s", (int)strcspn(at, "|"), at);
                if (*words == '[')
                    assert_string_equal(words + tv_prefix_length(words), words);
                at += strcspn(at, "|");
            }
        }
    }
}

static void binary_text_is_an_error(void **state)
{
    (void)state;
    struct tv_findings findings = {0};
    assert_int_equal(tv_explain_text(NULL, "\177ELF\2\1\1", 0, &findings), -EILSEQ);
    assert_int_equal(findings.count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_signature_compiles),
        cmocka_unit_test(every_cause_has_a_signature_and_every_note_has_words),
        cmocka_unit_test(every_remedy_fits_and_names_sums_that_exist),
        cmocka_unit_test(kernel_lines_are_graded),
        cmocka_unit_test(the_guards_refusals_read_back_as_their_causes),
        cmocka_unit_test(utf16_may_arrive_a_byte_at_a_time),
        cmocka_unit_test(no_message_is_lost_or_doubled_at_an_edge),
        cmocka_unit_test(both_ways_of_squeezing_agree),
        cmocka_unit_test(prefixes_end_where_the_message_starts),
        cmocka_unit_test(no_signature_starts_with_what_is_taken_for_a_prefix),
        cmocka_unit_test(binary_text_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

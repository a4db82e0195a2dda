#include "diagnose/explain/signature.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

static struct tv_log_verdict *current(struct tv_case *c)
{
    return &c->verdicts[c->verdict_count - 1];
}

static void start_verdict(struct tv_case *c)
{
    c->verdict_count++;
    current(c)->reasoning[0] = '\0';
}

void tv_decide(struct tv_case *c, enum tv_log_role role, enum tv_cause cause,
               enum tv_confidence confidence)
{
    current(c)->role = role;
    current(c)->cause = cause;
    current(c)->confidence = confidence;
}

void tv_dismiss(struct tv_case *c)
{
    current(c)->role = TV_ROLE_FACT;
}

void tv_decide_also(struct tv_case *c, enum tv_cause cause, enum tv_confidence confidence)
{
    if (c->verdict_count < TV_COUNT(c->verdicts))
        start_verdict(c);
    tv_decide(c, TV_ROLE_CAUSE, cause, confidence);
}

void tv_case_say(struct tv_case *c, const char *format, ...)
{
    char *text = current(c)->reasoning;
    size_t size = sizeof current(c)->reasoning;
    tv_text_append(text, size, "%s", *text ? " " : "");
    size_t used = strlen(text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text + used, size - used, format, arguments);
    va_end(arguments);
}

/* More than a machine's GPUs and RAM together. */
#define IMPOSSIBLE_SIZE TV_GIBS(2048)

static void judge_size(struct tv_case *c)
{
    double request = c->f.request;
    if (c->verdicts[0].role > TV_ROLE_LAST_RESORT || !(request >= IMPOSSIBLE_SIZE || request < 0))
        return;
    c->verdict_count = 0;
    start_verdict(c);
    tv_decide(c, TV_ROLE_CAUSE, TV_CAUSE_IMPOSSIBLE_REQUEST_SIZE, TV_CONFIDENCE_HIGH);
    if (request > 0 && request < TV_GIBS(0x1p30))
        TV_SAY(c, "One request was for %.0f TiB.", request / TV_GIBS(1024));
    else
        TV_SAY(c, "The size of one request is negative, or has overflowed.");
}

void tv_judge(struct tv_case *c, const struct tv_signature *signature)
{
    c->verdict_count = 0;
    c->variant = 0;
    c->new_marks = signature->marks | (signature->traits & TV_SHORTAGE ? TV_MARK(SHORTAGE) : 0);
    start_verdict(c);
    tv_decide(c, signature->role, signature->cause, signature->confidence);
    if (signature->traits & TV_PLAIN_WORDS && c->here & TV_MARK(HEDGE)) {
        c->new_marks = 0;
        tv_dismiss(c);
        return;
    }
    if (signature->meaning)
        TV_SAY(c, "%s", signature->meaning);
    if (signature->judge)
        signature->judge(c);
    judge_size(c);
    /* The rest of a harmless line is not a failure either. */
    if (c->verdicts[0].role == TV_ROLE_HARMLESS || c->verdicts[0].role == TV_ROLE_EFFECT)
        c->new_marks |= TV_MARK(HEDGE);
}

struct tv_label tv_amount(double bytes)
{
    struct tv_label label = {"an unknown amount"};
    if (fabs(bytes) < 0x1p63)
        snprintf(label.text, sizeof label.text, "%s%s", bytes < 0 ? "-" : "",
                 tv_size((uint64_t)fabs(bytes)).text);
    return label;
}

//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// The twin of blocked.go. Registers:
//
//	R0 bitmap    R1 span    R2 probes    R3 run    R4 wanted    R5 result
//	R6, R7 the hash's A and B            R8 the probe's region, in blocks
//	R9 probes left    R10 the hash's bit in wanted    R11, R12 scratch
//	R13, R14 remixOffset and remixFactor
//
// Plain loads and stores are enough, though arm64 may reorder them:
//
//  1. An add is acknowledged through a lock, an atomic or a system call, which orders its stores before that.
//  2. A lookup begins with an atomic load of the layer, which orders its loads after that.
//  3. A lookup beside an add sees each byte before or after, and both have the bits of all earlier adds.

// The shifts that bring each word's six bits of B to the right end.
DATA lanes<>+0(SB)/8, $0
DATA lanes<>+8(SB)/8, $-6
DATA lanes<>+16(SB)/8, $-12
DATA lanes<>+24(SB)/8, $-18
DATA lanes<>+32(SB)/8, $-24
DATA lanes<>+40(SB)/8, $-30
DATA lanes<>+48(SB)/8, $-36
DATA lanes<>+56(SB)/8, $-42
GLOBL lanes<>(SB), RODATA|NOPTR, $64

// USHL shifts each word of one vector register left by that of another, or right if that is negative.
// Go's assembler lacks it, so it takes the registers' numbers.
#define USHL(by, from, to) WORD $(0x6ee04400 | by<<16 | from<<5 | to)

#define RUN_ARGUMENTS \
	MOVD bitmap+0(FP), R0        \
	MOVD span+8(FP), R1          \
	MOVD probes+16(FP), R2       \
	MOVD run+24(FP), R3          \
	MOVD wanted+32(FP), R4       \
	MOVD ZR, R5                  \
	MOVD $const_remixOffset, R13 \
	MOVD $const_remixFactor, R14

// CONSTANTS leaves lanes in V16 to V19, 63 in each byte of V20, and 1 in each word of V21.
#define CONSTANTS \
	MOVD  $lanes<>(SB), R11                       \
	VLD1  (R11), [V16.D2, V17.D2, V18.D2, V19.D2] \
	VMOVI $63, V20.B16                            \
	MOVD  $1, R11                                 \
	VDUP  R11, V21.D2

// NEXT_HASH takes the lowest hash out of wanted, or jumps to done.
#define NEXT_HASH \
	CBZ  R4, done        \
	RBIT R4, R11         \
	CLZ  R11, R11        \
	ADD  R11<<4, R3, R11 \
	LDP  (R11), (R6, R7) \
	NEG  R4, R10         \
	AND  R4, R10         \
	BIC  R10, R4         \
	MOVD ZR, R8          \
	MOVD R2, R9

// BLOCK leaves the address of the probe's block in R11.
#define BLOCK \
	UMULH R1, R6, R11 \
	ADD   R8, R11     \
	ADD   R11<<6, R0, R11

// BITS leaves the probe's eight bits in V0 to V3. USHL reads only the lowest byte of a shift.
#define BITS \
	VDUP R7, V3.D2               \
	USHL(16, 3, 0)               \
	USHL(17, 3, 1)               \
	USHL(18, 3, 2)               \
	USHL(19, 3, 3)               \
	VAND V20.B16, V0.B16, V0.B16 \
	VAND V20.B16, V1.B16, V1.B16 \
	VAND V20.B16, V2.B16, V2.B16 \
	VAND V20.B16, V3.B16, V3.B16 \
	USHL(0, 21, 0)               \
	USHL(1, 21, 1)               \
	USHL(2, 21, 2)               \
	USHL(3, 21, 3)

// TEST loads the block into V4 to V7, and sets R12 to all ones if it has the eight bits, or else to 0.
#define TEST \
	VLD1   (R11), [V4.D2, V5.D2, V6.D2, V7.D2] \
	VCMTST V0.D2, V4.D2, V22.D2                \
	VCMTST V1.D2, V5.D2, V23.D2                \
	VCMTST V2.D2, V6.D2, V24.D2                \
	VCMTST V3.D2, V7.D2, V25.D2                \
	VAND   V23.B16, V22.B16, V22.B16           \
	VAND   V25.B16, V24.B16, V24.B16           \
	VAND   V24.B16, V22.B16, V22.B16           \
	VEXT   $8, V22.B16, V22.B16, V23.B16       \
	VAND   V23.B16, V22.B16, V22.B16           \
	FMOVD  F22, R12

#define FOLD(from, into) \
	ADD   R13, from, R11 \
	MUL   R14, R11, R12  \
	UMULH R14, R11, R11  \
	EOR   R12, R11       \
	ADD   R11, into

#define REMIX \
	FOLD(R6, R7) \
	FOLD(R7, R6) \
	ADD R1, R8

// Only a further probe is worth a branch on what the block held.
TEXT ·containsRunTuned(SB), NOSPLIT, $0-48
	RUN_ARGUMENTS
	CONSTANTS

next:
	NEXT_HASH

probe:
	BLOCK
	BITS
	TEST
	SUB $1, R9
	CBZ R9, probed
	CBZ R12, next
	REMIX
	JMP probe

probed:
	AND R12, R10
	ORR R10, R5
	JMP next

done:
	MOVD R5, ret+40(FP)
	RET

TEXT ·addRunTuned(SB), NOSPLIT, $0-48
	RUN_ARGUMENTS
	CONSTANTS

next:
	NEXT_HASH

probe:
	BLOCK
	BITS
	TEST
	VORR V0.B16, V4.B16, V4.B16
	VORR V1.B16, V5.B16, V5.B16
	VORR V2.B16, V6.B16, V6.B16
	VORR V3.B16, V7.B16, V7.B16
	VST1 [V4.D2, V5.D2, V6.D2, V7.D2], (R11)
	BIC  R12, R10, R12
	ORR  R12, R5
	SUB  $1, R9
	CBZ  R9, next
	REMIX
	JMP  probe

done:
	MOVD R5, ret+40(FP)
	RET

TEXT ·prefetchBlocked(SB), NOSPLIT, $0-40
	RUN_ARGUMENTS

next:
	NEXT_HASH

probe:
	BLOCK
	PRFM (R11), PLDL1KEEP
	SUB  $1, R9
	CBZ  R9, next
	REMIX
	JMP  probe

done:
	RET

TEXT ·prefetchRedisBloom(SB), NOSPLIT, $0-40
	RUN_ARGUMENTS

next:
	NEXT_HASH

probe:
	UREM R1, R6, R11
	ADD  R11>>3, R0, R11
	PRFM (R11), PLDL1KEEP
	ADD  R7, R6
	SUB  $1, R9
	CBNZ R9, probe
	JMP  next

done:
	RET

//go:build !purego

#include "go_asm.h"
#include "textflag.h"
#include "murmur_amd64.h"

// The twin of blocked.go, with the hash of murmur_amd64.h. Registers:
//
//	DI bitmap    R8 span       R9 probes    SI run    R10 wanted    R11 result
//	R12, R13 the hash's A and B             R14 the probe's region, in blocks
//	CX probes left    BX the hash's place in the run    AX, DX scratch

// Where each word's six bits lie in B, then the constants 63 and 1.
DATA lanes<>+0(SB)/8, $0
DATA lanes<>+8(SB)/8, $6
DATA lanes<>+16(SB)/8, $12
DATA lanes<>+24(SB)/8, $18
DATA lanes<>+32(SB)/8, $24
DATA lanes<>+40(SB)/8, $30
DATA lanes<>+48(SB)/8, $36
DATA lanes<>+56(SB)/8, $42
DATA lanes<>+64(SB)/8, $63
DATA lanes<>+72(SB)/8, $1
GLOBL lanes<>(SB), RODATA|NOPTR, $80

#define CONSTANTS \
	VMOVDQU      lanes<>+0(SB), Y8   \
	VMOVDQU      lanes<>+32(SB), Y9  \
	VPBROADCASTQ lanes<>+64(SB), Y10 \
	VPBROADCASTQ lanes<>+72(SB), Y11

#define FIRST_PROBE \
	XORL R14, R14 \
	MOVQ R9, CX

// NEXT_HASH takes the lowest hash out of wanted, or jumps to done.
#define NEXT_HASH \
	TZCNTQ R10, BX          \
	JCS    done             \
	BLSRQ  R10, R10         \
	LEAQ   (BX)(BX*1), AX   \
	MOVQ   (SI)(AX*8), R12  \
	MOVQ   8(SI)(AX*8), R13 \
	FIRST_PROBE

// BLOCK leaves the byte offset of the probe's block in AX.
#define BLOCK \
	MOVQ  R12, DX    \
	MULXQ R8, DX, AX \
	ADDQ  R14, AX    \
	SHLQ  $6, AX

// BITS leaves the probe's eight bits in Y0 and Y1.
#define BITS \
	VMOVQ        R13, X0     \
	VPBROADCASTQ X0, Y0      \
	VPSRLVQ      Y9, Y0, Y1  \
	VPSRLVQ      Y8, Y0, Y0  \
	VPAND        Y10, Y0, Y0 \
	VPAND        Y10, Y1, Y1 \
	VPSLLVQ      Y0, Y11, Y0 \
	VPSLLVQ      Y1, Y11, Y1

// MISSING loads the block into Y2 and Y3, and gathers in Y6 the bits that it lacks.
#define MISSING \
	VMOVDQU (DI)(AX*1), Y2   \
	VMOVDQU 32(DI)(AX*1), Y3 \
	VPANDN  Y0, Y2, Y4       \
	VPANDN  Y1, Y3, Y5       \
	VPOR    Y4, Y6, Y6       \
	VPOR    Y5, Y6, Y6

#define FOLD(from, into) \
	MOVQ  $const_remixOffset, DX \
	ADDQ  from, DX               \
	MOVQ  $const_remixFactor, AX \
	MULXQ AX, DX, AX             \
	XORQ  DX, AX                 \
	ADDQ  AX, into

// NEXT_PROBE remixes the hash and jumps to probe, unless that was the last one.
#define NEXT_PROBE \
	DECQ CX        \
	JEQ  probed    \
	FOLD(R12, R13) \
	FOLD(R13, R12) \
	ADDQ R8, R14   \
	JMP  probe

// RECORD adds the hash to the result if the flags meet the condition, without a branch.
#define RECORD(move) \
	MOVQ   R11, AX \
	BTSQ   BX, AX  \
	VPTEST Y6, Y6  \
	move   AX, R11

#define RUN_ARGUMENTS \
	MOVQ bitmap+0(FP), DI   \
	MOVQ span+8(FP), R8     \
	MOVQ probes+16(FP), R9  \
	MOVQ run+24(FP), SI     \
	MOVQ wanted+32(FP), R10 \
	XORL R11, R11

// CONTAINS sets the zero flag if the hash's bits are all set.
// Only a further probe is worth a branch on what the block held.
#define CONTAINS \
	MOVQ    l+0(FP), CX            \
	MOVQ    Layer_first(CX), DI    \
	MOVQ    Layer_geometry(CX), R8 \
	MOVQ    geometry_span(R8), R8  \
	MOVWLZX Layer_probes(CX), CX   \
	XORL    R14, R14               \
	CONSTANTS                      \
	VPXOR   Y6, Y6, Y6             \
probe:                             \
	BLOCK                          \
	BITS                           \
	MISSING                        \
	CMPQ    CX, $1                 \
	JEQ     probed                 \
	VPTEST  Y6, Y6                 \
	JNE     probed                 \
	NEXT_PROBE                     \
probed:                            \
	VPTEST  Y6, Y6                 \
	VZEROUPPER

TEXT ·sumTuned(SB), NOSPLIT, $0-32
	MOVQ item_base+0(FP), SI
	MOVQ item_len+8(FP), DX
	MURMUR
	MOVQ R12, a+16(FP)
	MOVQ R13, b+24(FP)
	RET
	MURMUR_BRANCHES

// Here R8 is the next item's header, R9 the items left, DI the next hash, and R10 the union of the lengths' bits.
TEXT ·sumRunAVX2(SB), NOSPLIT, $0-48
	MOVQ items+16(FP), R8
	MOVQ count+32(FP), R9
	MOVQ run+40(FP), DI
	LEAQ ·tails(SB), R11
	XORL R10, R10
	PCALIGN $32

next:
	MOVQ (R8), SI
	MOVQ 8(R8), DX

	// Short items skip the block only until a longer one comes, so mixed lengths mispredict once in a run.
	ORQ  DX, R10
	CMPQ R10, $16
	JCS  allShort
	FIRST_BLOCK_IF_ANY
	MURMUR_REST
	MOVQ R12, Hash_A(DI)
	MOVQ R13, Hash_B(DI)

	MOVQ       span+8(FP), DX
	MULXQ      R12, DX, AX
	SHLQ       $6, AX
	ADDQ       bitmap+0(FP), AX
	PREFETCHT0 (AX)

	ADDQ $Hash__size, DI
	ADDQ stride+24(FP), R8
	DECQ R9
	JNE  next
	RET

	// Likewise, they skip the second word until one needs it.
allShort:
	CMPQ R10, $8
	JHI  short
	MOVQ DX, CX
	SUBQ $4, CX
	JCS  tiny
	GATHER_WORD
	ONE_WORD
	MURMUR_BRANCHES

TEXT ·containsTuned(SB), NOSPLIT, $0-25
	MOVQ  a+8(FP), R12
	MOVQ  b+16(FP), R13
	CONTAINS
	SETEQ ret+24(FP)
	RET

TEXT ·containsItemTuned(SB), NOSPLIT, $0-25
	MOVQ  item_base+8(FP), SI
	MOVQ  item_len+16(FP), DX
	MURMUR
	CONTAINS
	SETEQ ret+24(FP)
	RET
	MURMUR_BRANCHES

TEXT ·containsRunTuned(SB), NOSPLIT, $0-48
	RUN_ARGUMENTS
	CONSTANTS

next:
	NEXT_HASH
	VPXOR Y6, Y6, Y6

probe:
	BLOCK
	BITS
	MISSING
	NEXT_PROBE

probed:
	RECORD(CMOVQEQ)
	JMP next

done:
	MOVQ R11, ret+40(FP)
	VZEROUPPER
	RET

TEXT ·addRunTuned(SB), NOSPLIT, $0-48
	RUN_ARGUMENTS
	CONSTANTS

next:
	NEXT_HASH
	VPXOR Y6, Y6, Y6

probe:
	BLOCK
	BITS
	MISSING
	VPOR    Y0, Y2, Y2
	VPOR    Y1, Y3, Y3
	VMOVDQU Y2, (DI)(AX*1)
	VMOVDQU Y3, 32(DI)(AX*1)
	NEXT_PROBE

probed:
	RECORD(CMOVQNE)
	JMP next

done:
	MOVQ R11, ret+40(FP)
	VZEROUPPER
	RET

TEXT ·prefetchBlocked(SB), NOSPLIT, $0-40
	RUN_ARGUMENTS

probed:
	NEXT_HASH

probe:
	BLOCK
	PREFETCHT0 (DI)(AX*1)
	NEXT_PROBE

done:
	RET

TEXT ·prefetchRedisBloom(SB), NOSPLIT, $0-40
	RUN_ARGUMENTS

next:
	NEXT_HASH

probe:
	MOVQ       R12, AX
	XORL       DX, DX
	DIVQ       R8
	SHRQ       $3, DX
	PREFETCHT0 (DI)(DX*1)
	ADDQ       R13, R12
	DECQ       CX
	JNE        probe
	JMP        next

done:
	RET

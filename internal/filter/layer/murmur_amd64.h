// The 128-bit murmur3 with seed 0, as spaolacci/murmur3 computes it.
//
// The lengths of real items vary, so a branch on the length is often mispredicted.
// Here a tail is gathered with no branch, from loads that overlap. None of them
// leaves the item, and none is wider than a store that may just have written it,
// which would make a lookup wait for the one before it. Registers:
//
//	SI the item    DX its length    R14 the bytes from SI to the item's end
//	R11 tails      R12, R13 the hash's A and B    AX, BX the next two words    CX scratch

DATA numbers<>+0(SB)/8, $0x87c37b91114253d5
DATA numbers<>+8(SB)/8, $0x4cf5ad432745937f
DATA numbers<>+16(SB)/8, $0xff51afd7ed558ccd
DATA numbers<>+24(SB)/8, $0xc4ceb9fe1a85ec53
DATA numbers<>+32(SB)/8, $(5*0x52dce729+0x38495ab5)
GLOBL numbers<>(SB), RODATA|NOPTR, $40

// SCRAMBLE leaves a word of zero as it is, so a tail's missing word needs no branch.
#define SCRAMBLE \
	IMULQ numbers<>+0(SB), AX \
	IMULQ numbers<>+8(SB), BX \
	ROLQ  $31, AX             \
	ROLQ  $33, BX             \
	IMULQ numbers<>+8(SB), AX \
	IMULQ numbers<>+0(SB), BX

#define FIRST_BLOCK(from) \
	MOVQ (from), AX                \
	MOVQ 8(from), BX               \
	SCRAMBLE                       \
	ROLQ $27, AX                   \
	ROLQ $31, BX                   \
	LEAQ 0x52dce729(AX)(AX*4), R12 \
	ADDQ R12, BX                   \
	LEAQ 0x38495ab5(BX)(BX*4), R13

// FIRST_BLOCK_IF_ANY mixes the table in place of an item under 16 bytes, and discards the result.
#define FIRST_BLOCK_IF_ANY \
	MOVQ    R11, CX       \
	CMPQ    DX, $16       \
	CMOVQCC SI, CX        \
	SBBQ    R14, R14      \
	FIRST_BLOCK(CX)       \
	ANDNQ   R12, R14, R12 \
	ANDNQ   R13, R14, R13

// NEXT_BLOCK adds its constants last, which shortens the chain from one block to the next.
#define NEXT_BLOCK \
	MOVQ 16(SI), AX            \
	MOVQ 24(SI), BX            \
	ADDQ $16, SI               \
	SCRAMBLE                   \
	XORQ AX, R12               \
	XORQ R13, BX               \
	ROLQ $27, R12              \
	ROLQ $31, BX               \
	ADDQ R13, R12              \
	LEAQ (R12)(R12*4), R12     \
	ADDQ R12, BX               \
	LEAQ (BX)(BX*4), R13       \
	ADDQ $0x52dce729, R12      \
	ADDQ numbers<>+32(SB), R13

// GATHER loads the tail of 4 to 31 bytes at SI, as their row of tails says.
#define GATHER \
	IMUL3L  $tail__size, R14, CX            \
	MOVBLZX tail_offsets+0(R11)(CX*1), AX   \
	MOVBLZX tail_offsets+1(R11)(CX*1), BX   \
	MOVL    (SI)(AX*1), AX                  \
	MOVL    (SI)(BX*1), BX                  \
	IMULQ   tail_factors+0(R11)(CX*1), BX   \
	ORQ     BX, AX                          \
	MOVBLZX tail_shifts+0(R11)(CX*1), BX    \
	SHRXQ   BX, AX, AX                      \
	MOVBLZX tail_offsets+2(R11)(CX*1), BX   \
	MOVL    (SI)(BX*1), BX                  \
	MOVL    -4(SI)(R14*1), R14              \
	IMULQ   tail_factors+8(R11)(CX*1), R14  \
	ORQ     R14, BX                         \
	MOVBLZX tail_shifts+1(R11)(CX*1), CX    \
	SHRXQ   CX, BX, BX

// GATHER_WORD joins the first four bytes with the four at CX, which is at most 4.
#define GATHER_WORD \
	MOVL  (SI)(CX*1), AX \
	SHLL  $3, CX         \
	SHLXQ CX, AX, AX     \
	MOVL  (SI), CX       \
	ORQ   CX, AX

// GATHER_SHORT is a quicker GATHER for 4 to 15 bytes, with their number less 4 in CX.
// Up to 8 bytes, the second word comes from the first row of tails, which is zero.
#define GATHER_SHORT \
	LEAQ    -8(SI)(DX*1), BX \
	MOVL    $4, AX           \
	CMPQ    DX, $8           \
	CMOVQLS R11, BX          \
	CMOVQHI AX, CX           \
	GATHER_WORD              \
	IMUL3L  $-8, DX, CX      \
	SHRXQ   CX, (BX), BX

// GATHER_TINY loads 1 to 3 bytes: the first, the middle and the last, cut to length.
#define GATHER_TINY \
	MOVBLZX -1(SI)(DX*1), AX \
	MOVL    DX, CX           \
	SHRL    $1, CX           \
	SHLL    $8, AX           \
	MOVB    (SI)(CX*1), AX   \
	SHLL    $8, AX           \
	MOVB    (SI), AX         \
	LEAL    (DX*8), CX       \
	BZHIL   CX, AX, AX

#define XORSHIFT(h) \
	MOVQ h, AX   \
	SHRQ $33, AX \
	XORQ AX, h

#define AVALANCHE(h) \
	XORSHIFT(h)               \
	IMULQ numbers<>+16(SB), h \
	XORSHIFT(h)               \
	IMULQ numbers<>+24(SB), h \
	XORSHIFT(h)

// ONE_WORD finishes the hash of an item of at most 8 bytes, which are in AX.
#define ONE_WORD \
	IMULQ numbers<>+0(SB), AX \
	ROLQ  $31, AX             \
	IMULQ numbers<>+8(SB), AX \
	XORQ  DX, AX              \
	LEAQ  (AX)(DX*1), R12     \
	LEAQ  (AX)(DX*2), R13     \
	JMP   avalanche

// MURMUR_REST finishes the hash after the first block. Its function must also hold MURMUR_BRANCHES.
#define MURMUR_REST \
	MOVQ  DX, R14  \
	CMPQ  DX, $32  \
	JCC   long     \
mixed:             \
	TESTB $15, DX  \
	JEQ   finish   \
	CMPQ  DX, $4   \
	JCS   tiny     \
	GATHER         \
	SCRAMBLE       \
	XORQ  AX, R12  \
	XORQ  BX, R13  \
finish:            \
	XORQ  DX, R12  \
	XORQ  DX, R13  \
	ADDQ  R13, R12 \
	ADDQ  R12, R13 \
avalanche:         \
	AVALANCHE(R12) \
	AVALANCHE(R13) \
	ADDQ  R13, R12 \
	ADDQ  R12, R13

// MURMUR_BRANCHES are the ways that rejoin MURMUR_REST. An item under 16 bytes may start at short.
#define MURMUR_BRANCHES \
	PCALIGN $32                 \
long:                           \
	NEXT_BLOCK                  \
	SUBQ    $16, R14            \
	CMPQ    R14, $32            \
	JCC     long                \
	JMP     mixed               \
short:                          \
	MOVQ    DX, CX              \
	SUBQ    $4, CX              \
	JCS     tiny                \
	GATHER_SHORT                \
	SCRAMBLE                    \
	XORQ    DX, AX              \
	XORQ    DX, BX              \
	LEAQ    (AX)(BX*1), R12     \
	LEAQ    (R12)(BX*1), R13    \
	JMP     avalanche           \
tiny:                           \
	XORL    R12, R12            \
	XORL    R13, R13            \
	TESTQ   DX, DX              \
	JEQ     finish              \
	GATHER_TINY                 \
	ONE_WORD

// MURMUR hashes one item.
#define MURMUR \
	LEAQ ·tails(SB), R11 \
	CMPQ DX, $16         \
	JCS  short           \
	FIRST_BLOCK(SI)      \
	MURMUR_REST
